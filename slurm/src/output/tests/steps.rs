//! `squeue --steps` and `scontrol show step`.

use super::*;
use crate::output::step::{Step, Target};

#[test]
fn steps_are_listed_and_shown_as_in_slurm() {
    let share = |node: &str, ranks: &[u32]| pb::StepShare {
        node: node.into(),
        ranks: ranks.into(),
        cpus: vec![0, 1],
        memory: 100,
        ..Default::default()
    };
    let origin = |id| (id == 0).then(|| pb::StepOrigin { host: "login".into(), pid: 77, time_limit: 1200 });
    let plan =
        |id, name: &str, shares| pb::StepPlan { id, name: name.into(), started: NOW - 9, shares, origin: origin(id) };
    let plans = [
        plan(muster_proto::step::BATCH, "batch", vec![share("n1", &[0])]),
        plan(0, "first", vec![share("n1", &[0, 1]), share("n2", &[2])]),
    ];
    let (view, style) = (in_array(running(6, "a"), 5, [1]), style());
    let steps = || plans.iter().map(|plan| Step { job: Job::new(&view, &style), plan }).collect_vec();
    let list = |line| {
        let options = squeue::parse(&words(line), context(&[]), uid_of).unwrap();
        let rows = steps().into_iter().filter(|step| options.own.wants(step, &options.filter().unwrap())).collect();
        table(&step::fields(), &options.format(), options.sort(), !options.no_header, rows)
    };
    let expected = "         STEPID     NAME PARTITION     USER      TIME NODELIST
          5_1.0    first       cpu      ann      0:09 n[1-2]
      5_1.batch    batch       cpu      ann      0:09 n1
";
    assert_eq!(list("-s"), expected);
    assert_eq!(list("-hs -o %l"), "20:00\nUNLIMITED\n");
    assert_eq!(list("-hs -w n2 -o %i/%A"), "5_1.0/3\n");
    assert_eq!(list("-h -o %i -s 5_1.batch,5_2.0,7.0"), "5_1.batch\n");
    assert_eq!(list("-h -o %i --steps=6.0"), "5_1.0\n");
    assert!(squeue::parse(&words("-s 6.x"), context(&[]), uid_of).is_err());
    assert!(Target::parse("5").is_some_and(|whole| steps().iter().all(|step| whole.matches(step))));

    let expected = "StepId=5_1.0 UserId=1000 StartTime=2027-01-15T07:59:51 TimeLimit=00:20:00
   State=RUNNING Partition=cpu NodeList=n[1-2]
   Nodes=2 CPUs=4 Tasks=3 Name=first Network=(null)
   TRES=cpu=4,mem=200M,node=2
   ResvPorts=(null)
   CPUFreqReq=Default Dist=Block
   SrunHost:Pid=login:77
";
    assert!(steps()[1].record().text(false).starts_with(expected));
}
