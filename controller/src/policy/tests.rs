use std::time::Duration;

use muster_slurm::conf;

use super::script::Judge;
use super::*;

const SITE: &str = "SlurmctldHost=h\nJobSubmitPlugins=lua\nJobSubmitMemory=8\nNodeName=n[1-2] CPUs=4
    PartitionName=main Nodes=ALL Default=YES MaxTime=90\nPartitionName=staff AllowGroups=staff\n";

fn config(settings: &str, script: &str) -> pb::ConfigVersion {
    let texts = [
        ("/etc/x/slurm.conf", format!("{SITE}{settings}")),
        ("/etc/x/job_submit.lua", script.to_owned()),
        ("/etc/x/rules.lua", "return { queue = 'long' }".to_owned()),
    ];
    let files = texts.map(|(path, text)| pb::ConfigFile { path: path.into(), content: text.into() });
    let files = pb::ConfigFiles { files: files.into() };
    let site = conf::parse(&files).unwrap().site;
    pb::ConfigVersion { version: 1, files: Some(files), site: Some(site), ..Default::default() }
}

fn on_submit(body: &str) -> String {
    format!("function slurm_job_submit(job, parts, uid) {body} end")
}

fn alice() -> pb::Caller {
    let user = pb::User { uid: 2001, gid: 100, name: "alice".into(), group: "users".into() };
    pb::Caller { user: Some(user), groups: vec!["users".into()], via_node: None }
}

fn facts() -> pb::PolicyFacts {
    let class = pb::Reservation { name: "class".into(), end: 600, users: vec!["alice".into()], ..Default::default() };
    pb::PolicyFacts { default_account: "physics".into(), reservations: vec![class], ..Default::default() }
}

fn submission(request: pb::JobRequest) -> pb::Submission {
    let environment = pb::Environment { variables: vec!["B=1".into(), "A=x=y".into()], ..Default::default() };
    pb::Submission { request: Some(request), script: "#!/bin/sh\n".into(), environment: Some(environment) }
}

fn answer(script: &str, request: pb::JobRequest) -> pb::PolicyAnswer {
    let config = config("", script);
    Judge::default().answer(pb::PolicyQuestion {
        setup: Some(setup(&config.files.unwrap().files, &config.site.unwrap())),
        caller: Some(alice()),
        submission: Some(submission(request)),
        job: None,
        facts: Some(facts()),
    })
}

fn run(body: &str) -> pb::PolicyAnswer {
    answer(&on_submit(body), pb::JobRequest::default())
}

/// Checks `expected`, a list of `FIELD=VALUE`, against `table` as a script sees it.
#[track_caller]
fn shows(table: &str, request: pb::JobRequest, expected: &str) {
    let body = format!("for f in ('{expected}'):gmatch('([%w_]+)=') do slurm.log_user('%s=%s', f, {table}[f]) end");
    let answer = answer(&on_submit(&body), request.clone());
    assert_eq!((answer.failure, answer.notes.join(" ")), (None, expected.into()));
    assert_eq!(answer.submission, Some(submission(request)));
}

#[test]
fn what_is_not_given_reads_as_in_slurm() {
    shows(
        "job",
        pb::JobRequest::default(),
        "shared=65534 exclusive=false gres=nil partition=nil time_limit=4294967294 nice=4294967294 \
         priority=4294967294 min_cpus=1 cpus_per_task=65534 pn_min_cpus=65534 num_tasks=4294967294 \
         min_nodes=4294967294 pn_min_memory=1.844674407371e+19 min_mem_per_cpu=nil requeue=65534 \
         begin_time=0 user_id=2001 user_name=alice ntasks_per_socket=65534 argc=0 no_such_field=nil",
    );
    shows(
        "slurm",
        pb::JobRequest::default(),
        "SUCCESS=0 FAILURE=-1 NO_VAL64=1.844674407371e+19 INFINITE=4294967295 \
         MEM_PER_CPU=9.2233720368548e+18 ESLURM_INVALID_TIME_LIMIT=2051 other=nil",
    );
}

#[test]
fn what_is_given_reads_as_in_slurm() {
    let memory = |mebibytes, per: pb::MemoryScope| Some(pb::MemoryAmount { mebibytes, per: per.into() });
    let request = pb::JobRequest {
        sharing: Some(pb::Sharing::Exclusive.into()),
        gres_per_node: Some("gpu:1,fpga".into()),
        time_limit: Some(120),
        nice: Some(7),
        tasks: Some(2),
        cpus_per_task: Some(2),
        memory: memory(1024, pb::MemoryScope::Node),
        requeue: Some(false),
        mail_type: Some("end,FAIL".into()),
        ..Default::default()
    };
    shows(
        "job",
        request,
        "shared=0 exclusive=true gres=gres:gpu:1,gres:fpga time_limit=2 nice=2147483655 min_cpus=4 \
         pn_min_cpus=2 pn_min_memory=1024 min_mem_per_node=1024 requeue=0 mail_type=6",
    );
    let request = pb::JobRequest {
        time_limit: Some(UNLIMITED),
        memory: memory(200, pb::MemoryScope::Cpu),
        tasks_per_node: Some(2),
        required_nodes: Some("n1".into()),
        hold: Some(true),
        ..Default::default()
    };
    shows(
        "job",
        request.clone(),
        "time_limit=4294967295 priority=0 min_cpus=2 num_tasks=2 min_nodes=1 \
         pn_min_memory=9.2233720368548e+18 min_mem_per_cpu=200",
    );
    let rewritten =
        answer(&on_submit("job.pn_min_memory = job.pn_min_memory job.min_mem_per_node = nil"), request.clone());
    assert_eq!(rewritten.submission, Some(submission(request)));
}

#[test]
fn a_user_sees_the_partitions_open_to_them() {
    shows(
        "parts.main",
        pb::JobRequest::default(),
        "name=main flag_default=1 max_time=90 nodes=n[1-2] total_cpus=8 allow_qos=nil",
    );
    assert_eq!(run("for name in pairs(parts) do slurm.user_msg(name) end").notes, ["main"]);
}

#[test]
fn defaults_and_reservations_can_be_read() {
    shows("job", pb::JobRequest::default(), "account=nil default_account=physics default_qos=nil reservation=nil");
    shows("slurm.reservations.class", pb::JobRequest::default(), "name=class duration=10 users=alice accounts=nil");
}

#[test]
fn writes_take_effect_or_say_that_they_have_none() {
    let answer = run("job.partition = require('rules').queue job.qos = dofile('/etc/x/rules.lua').queue
         job.time_limit = 90.5 job.tres_per_node = 'gres/gpu=2' job.shared = 0 job.nice = 2^31 + 5
         job.min_mem_per_cpu = '300' job.cpus_per_task = 2 job.min_cpus = 5 job.max_nodes = slurm.NO_VAL
         job.environment.C = 3 job.environment.B = nil job.network = nil
         job.reservation = 'class' job.mcs_label = 'r' job.comment = job.mcs_label");
    assert_eq!(answer.failure, None);
    assert_eq!(answer.notes, ["job_submit.lua changed job_desc.mcs_label, which has no effect in Muster"]);
    let changed = answer.submission.unwrap();
    assert_eq!(changed.environment.unwrap().variables, ["A=x=y", "C=3"]);
    let expected = pb::JobRequest {
        partitions: Some("long".into()),
        qos: Some("long".into()),
        time_limit: Some(5400),
        gres_per_node: Some("gpu:2".into()),
        sharing: Some(pb::Sharing::Exclusive.into()),
        nice: Some(5),
        memory: Some(pb::MemoryAmount { mebibytes: 300, per: pb::MemoryScope::Cpu.into() }),
        cpus_per_task: Some(2),
        tasks: Some(3),
        comment: Some("r".into()),
        reservation: Some("class".into()),
        ..Default::default()
    };
    assert_eq!(changed.request, Some(expected));
}

#[test]
fn a_message_that_does_not_fit_its_format_is_sent_as_it_is() {
    let answer = run("slurm.log_info('out is %j.out') slurm.user_msg('100% full') slurm.log_user('%d of', 1.5, nil)");
    assert_eq!((answer.failure, answer.log[0].text.as_str()), (None, "out is %j.out"));
    assert_eq!(answer.notes, ["100% full", "%d of 1.5 nil"]);
}

#[test]
fn only_a_code_other_than_zero_refuses() {
    for (returned, code) in [
        ("", 0),
        ("true", 0),
        ("slurm.SUCCESS", 0),
        ("slurm.ERROR", -1),
        ("2072", 2072),
        ("ESLURM_NOT_SUPPORTED", 2036),
        ("slurm.ESLURM_NOT_SUPPORTED", 2036),
        ("ESLURM_FROM_A_LATER_SLURM", -1),
    ] {
        let answer = run(&format!("return {returned}"));
        assert_eq!((answer.failure, answer.code), (None, code), "{returned}");
    }
}

#[test]
fn a_failure_names_its_line_and_cause() {
    for (script, expected) in [
        ("\u{feff}#!/usr/bin/lua\r\n\r\nif then".into(), "job_submit.lua:3: unexpected symbol near 'then'"),
        ("x = 1".into(), "job_submit.lua: it defines no function slurm_job_submit"),
        (
            on_submit("\nlocal x = job.partition .. 'x'"),
            "job_submit.lua:2: attempt to concatenate a nil value (field 'partition')",
        ),
        (
            on_submit("\n\njob.time_limit = -5"),
            "job_submit.lua:3: cannot set time_limit: -5 is not from 0 to 4294967295",
        ),
        (
            on_submit("job.pn_min_memory = slurm.MEM_PER_CPU + 200"),
            "job_submit.lua:1: cannot set pn_min_memory: adding slurm.MEM_PER_CPU rounds this amount to 0; \
             set min_mem_per_cpu instead",
        ),
        (on_submit("local s = ('x'):rep(1 << 24)"), "job_submit.lua: it needs more memory than JobSubmitMemory allows"),
    ] {
        assert_eq!(answer(&script, pb::JobRequest::default()).failure.as_deref(), Some(expected));
    }
}

/// The workers are this test again, in other processes.
#[tokio::test]
async fn workers_run_scripts_and_are_killed_when_they_overrun() {
    const THIS_TEST: &str = "workers_run_scripts_and_are_killed_when_they_overrun";
    if std::env::args().any(|argument| argument == WORKER_ARGUMENT) {
        worker_main();
        return;
    }
    let pool = Pool::new(std::env::current_exe().unwrap().into(), vec![THIS_TEST, WORKER_ARGUMENT]);
    let policy = Policy { pool, latest: Mutex::default() };
    let directory = tempfile::tempdir().unwrap();
    let pid_file = directory.path().join("pid");
    let script = on_submit(&format!(
        "calls = (calls or 0) + 1 print() os.execute('cat; echo')
         if job.name == 'hang' then os.execute('echo $$ > {}; exec sleep 600') end
         if job.name == 'exit' then os.exit(0) end
         job.comment = io.popen('echo call'):read() .. calls",
        pid_file.display()
    )) + " function slurm_job_modify(job, old) job.time_limit = math.min(job.time_limit, 2 * old.time_limit) end";
    let submit = async |settings: &str, name: &str| {
        let mut submission = submission(pb::JobRequest { name: Some(name.into()), ..Default::default() });
        let verdict = policy.submit(&config(settings, &script), &alice(), facts(), &mut submission).await;
        (verdict.refusal.map(|refusal| refusal.cause()), submission.request.unwrap().comment)
    };
    let patient = "JobSubmitTimeout=30";
    assert_eq!(submit(patient, "a").await, (None, Some("call1".into())));
    assert_eq!(submit(patient, "a").await, (None, Some("call2".into())));
    assert_eq!(submit(patient, "exit").await, (Some(Cause::PolicyFailed), None));
    assert_eq!(submit("JobSubmitOnError=accept", "exit").await, (None, None));
    assert_eq!(submit("JobSubmitTimeout=0.05", "hang").await, (Some(Cause::PolicyFailed), None));

    for (body, details) in [("return 2048", 1), ("slurm.user_msg('no') return 2048", 0)] {
        let config = pb::ConfigVersion { version: 2 + details, ..config(patient, &on_submit(body)) };
        let verdict = policy.submit(&config, &alice(), facts(), &mut submission(Default::default())).await;
        assert_eq!(verdict.refusal.unwrap().details.len() as u64, details, "a refusal is explained once");
    }

    // However the wait ends, the script's children end with it.
    let _ = std::fs::remove_file(&pid_file);
    let child = async {
        loop {
            match std::fs::read_to_string(&pid_file) {
                Ok(pid) if pid.ends_with('\n') => break format!("/proc/{}/cmdline", pid.trim()),
                _ => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    let command_line = tokio::select! {
        path = child => path,
        verdict = submit(patient, "hang") => panic!("{verdict:?}"),
    };
    let gone = async {
        while std::fs::read(&command_line).is_ok_and(|text| !text.is_empty()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), gone).await.unwrap();

    let job =
        pb::JobView { footprint: Some(pb::Footprint { time_limit: 600, ..Default::default() }), ..Default::default() };
    for (change, expected) in [(60, (Some(60), None)), (6000, (None, Some(1200)))] {
        let mut update = pb::JobUpdate { time_limit_change: Some(change), ..Default::default() };
        assert_eq!(
            policy.modify(&config(patient, &script), &alice(), facts(), &job, &mut update).await,
            Verdict::default()
        );
        assert_eq!((update.time_limit_change, update.request.unwrap().time_limit), expected);
    }
    let request = Some(pb::JobRequest { time_limit: Some(0), ..Default::default() });
    let mut update = pb::JobUpdate { request, ..Default::default() };
    policy.modify(&config(patient, &script), &alice(), facts(), &job, &mut update).await;
    assert_eq!(update.request.unwrap().time_limit, Some(1200), "0 is no limit, and so over the script's");

    let broken = config(patient, "\nfunction(");
    let refusal = policy.check(&broken.files.unwrap(), &broken.site.unwrap()).await.unwrap_err();
    assert!(refusal.details[0].starts_with("job_submit.lua:2: "), "{refusal:?}");
}

#[tokio::test]
async fn without_a_script_no_process_is_needed() {
    let policy = Policy::new("/nonexistent".into());
    let mut config = config("", &on_submit(""));
    let verdict = policy.submit(&config, &alice(), facts(), &mut pb::Submission::default()).await;
    assert_eq!(verdict.refusal.map(|refusal| refusal.cause()), Some(Cause::PolicyFailed));
    config.site.as_mut().unwrap().submit_policy = None;
    assert_eq!(policy.submit(&config, &alice(), facts(), &mut pb::Submission::default()).await, Verdict::default());
}
