//! Inputs that would take minutes or gigabytes if a parser multiplied two of their parts.

use std::ffi::OsString;
use std::time::Duration;

use itertools::Itertools;
use muster_fuzz::cost::measure;
use muster_fuzz::targets::accounts::{carry_out, loaded};
use muster_fuzz::targets::commands::words;
use muster_fuzz::targets::{FILE_MARK, conf};
use muster_fuzz::world;
use muster_slurm::options::{sacct, scancel, scontrol, srun};
use muster_slurm::{multi_prog, request};

/// Far above what each needs without optimisation, and far below what the fault would cost.
#[track_caller]
fn cheaply<T>(work: impl FnOnce() -> T) -> T {
    let (result, cost) = measure(work);
    assert!(cost.time < Duration::from_secs(5) && cost.peak_bytes < 200 << 20, "{cost:?}");
    result
}

/// `a0,a1,...` for `a`.
fn list(start: &str, count: usize, end: &str) -> String {
    (0..count).map(|number| format!("{start}{number}{end}")).join(",")
}

#[test]
fn multi_prog() {
    let continued = format!("* a {}b", "\\\\\\\n".repeat(100_000));
    assert_eq!(cheaply(|| multi_prog::parse(continued.as_bytes(), &[], 1)).unwrap()[0].arguments[1].len(), 100_001);

    let wide = multi_prog::parse(b"0-3999999999 a %o", &[], 4_000_000_000).unwrap();
    assert_eq!(cheaply(|| multi_prog::arguments(&wide, 3_999_999_999)).unwrap().1[1], b"3999999999");

    let lines = (0..20_000).map(|rank| format!("{rank} a\n")).join("");
    let programs = multi_prog::parse(lines.as_bytes(), &[], 20_000).unwrap();
    assert!(cheaply(|| multi_prog::positions(&programs, 20_000)).into_iter().eq(0..20_000));
    let extra = vec![OsString::from("x"); 20_000];
    assert!(cheaply(|| multi_prog::parse(lines.as_bytes(), &extra, 20_000)).unwrap_err().report("").contains("16 MiB"));
    assert_eq!(cheaply(|| multi_prog::parse("* a\n".repeat(20_000).as_bytes(), &extra, 1)).unwrap().len(), 1);
}

#[test]
fn job_ids_share_one_limit_on_merging() {
    assert!(cheaply(|| request::parse_targets(&"1_[0-4000000:4000000,1] ".repeat(5000))).is_err());
    assert_eq!(cheaply(|| request::parse_targets(&"1_[3999990-4000000:2,3999991] ".repeat(5000))).unwrap().len(), 5000);
}

#[test]
fn sacctmgr_commands() {
    let mut records = world::directory();
    carry_out(&mut records, &format!("add account {}", list("a", 300, ""))).unwrap();
    let (many, long) = (list("x", 20_000, ""), "x".repeat(100_000));
    for (line, cause) in [
        (format!("add user {many} account=root partition={many}"), "100000 associations"),
        (format!("add user {long} account=root partition={many}"), "16 MiB"),
        (format!("add account {many} description={long}"), "4096 bytes"),
        (format!("add account {many} description={}", &long[..4000]), "16 MiB"),
        (format!("add qos {many} {}", "priority=1 ".repeat(200)), "16 MiB"),
        (format!("modify account set {}", "priority=1 ".repeat(10_000)), "16 MiB"),
        (format!("show event {}", list("nodes=n", 200, "x[0-999999]").replace(',', " ")), "1000000 names"),
        (format!("show account format={}", "a%4096,".repeat(20_000)), "1000 fields"),
    ] {
        let failure = cheaply(|| carry_out(&mut records, &line)).unwrap_err();
        assert!(failure.error.contains(cause), "{cause}: {:.200}", failure.error);
    }
    let roots = "root,".repeat(20_000);
    cheaply(|| carry_out(&mut records, &format!("add coordinator names={roots} accounts={roots}"))).unwrap();
}

#[test]
fn sacctmgr_files() {
    for (text, cause) in [
        (format!(":QOS={}", list("q", 50_000, "")), "1000 items"),
        (format!(":GrpTRES={}", list("gres/g", 50_000, "=1")), "1000 items"),
        (format!("\nQOS - q:Preempt={}", list("q", 50_000, "")), "1000 items"),
        (format!("\nParent - root\nAccount - {}", "a".repeat(100_000)), "line 3: a name has more than 256 bytes"),
        (format!(":GrpTRES={}gres/{}", " ".repeat(50_000), ":".repeat(50_000)), "Bad GrpTRES"),
    ] {
        let failure = cheaply(|| loaded(&format!("Cluster - demo{text}"), None)).unwrap_err();
        assert!(failure.error.contains(cause), "{cause}: {:.200}", failure.error);
    }
}

#[test]
fn node_lists_that_are_thrown_away() {
    let args = words(format!("update res=r {}nodes=n1", "nodes=n[0-999999] ".repeat(1000)).as_bytes());
    cheaply(|| scontrol::parse(&args, world::context(&[]))).unwrap();
    let args = words(format!("{}-wn1", "-wn[0-999999] ".repeat(1000)).as_bytes());
    cheaply(|| scancel::parse(&args, world::context(&[]), world::uid_of)).unwrap();
    let args = words(format!("-w {}n1 true", "n[0-99999]*0,".repeat(5000)).as_bytes());
    assert!(cheaply(|| srun::parse(&args, world::context(&[]))).unwrap_err().report("").contains("1 MiB"));
}

#[test]
fn configurations() {
    let lines = |start, count, end| list(start, count, end).replace(',', "\n");
    let read = |text: String| cheaply(|| conf::read(&format!("SlurmctldHost=h\nGresTypes=gpu,x\n{text}")));
    let (long, gres) = ("c".repeat(50_000), format!("{FILE_MARK}gres.conf\n"));
    for (text, cause) in [
        (format!("ClusterName={long}\nInclude {}", "%c".repeat(50_000)), "4096 bytes"),
        (format!("ClusterName={}\n{}", &long[..4000], "Include %c\n".repeat(60_000)), "16 MiB"),
        (format!("NodeName=DEFAULT Features={}\n{}", "a,".repeat(100_000), lines("NodeName=n", 5000, "")), "40 MiB"),
        (
            format!(
                "NodeName=n Gres=gpu:5000{gres}{}",
                (0..5000).map(|n| format!("Name=gpu Type=t{n} File=/{n}\n")).join("")
            ),
            "256 kinds",
        ),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.cause.contains(cause), "{cause}: {error}");
    }
    let (names, weights) = (list("l", 30_000, ""), list("license/l", 30_000, "=1"));
    let site = read(format!(
        "Licenses={names}\nPriorityWeightTRES={weights}\nAccountingStorageTRES={}\nPartitionName=p TRESBillingWeights={weights}",
        weights.replace("=1", "")
    ));
    assert_eq!(site.unwrap().partitions[0].billing_weights.len(), 30_000);
}

#[test]
fn a_row_of_sacct_has_a_greatest_width() {
    let args = words(format!("-o {}", "jobid%4096,".repeat(1001)).as_bytes());
    let error = sacct::parse(&args, world::context(&[]), world::uid_of, |_| None).unwrap_err();
    assert!(error.report("").contains("1000 fields"));
}
