use super::*;
use crate::options::sstat::parse;
use crate::options::tests::words;

fn printed(line: &str) -> String {
    let task = |node: &str, rank, cpu_ms, kibibytes: u64| {
        let resident = kibibytes << 10;
        let usage =
            TaskUsage { rank, pid: 70 + rank, cpu_ms, resident, peak_resident: 2 * resident, ..Default::default() };
        Task { node: node.into(), usage }
    };
    let tasks = [task("n1", 0, 63_000, 100), task("n1", 1, 1_000, 512), task("n2", 2, 2_000, 512)];
    let table = parse(&words(line)).unwrap().table;
    table.header() + &table.row(&Row { job: 1, step: 0, tasks: &tasks })
}

#[test]
fn columns_are_padded_and_cut_as_in_slurm() {
    let expected = concat!(
        "JobID NTasks       MaxRSS             Nodelist  Pids \n",
        "----- -------- ---------- -------------------- ----- \n",
        "  1.0 3                1M               n[1-2] 70,7+ \n",
    );
    assert_eq!(printed("1 -o jobid%5,ntasks%-8,maxr -o nodelist,pids%5"), expected);
    assert!(
        printed("-j 1").starts_with("JobID         MaxVMSize  MaxVMSizeNode  MaxVMSizeTask  AveVMSize     MaxRSS ")
    );
}

#[test]
fn statistics_are_over_the_tasks() {
    let row = |line| printed(line).lines().last().unwrap().to_owned();
    assert_eq!(row("1 -P -o MaxRSSNode,MaxRSSTask,MinCPU,MinCPUTask,AveCPU"), "n1|1|00:00:01|1|00:00:22");
    assert_eq!(row("1 -p -o TRESUsageInTot"), "cpu=00:01:06,fs/disk=0,mem=1124K,pages=0,vmem=0|");
    assert_eq!(row("1 -P --noconvert -o MaxRSS"), "1048576");
}

#[test]
fn faults_have_slurms_text() {
    for (line, text) in [
        ("-a", "error: You didn't give me any jobs to stat."),
        ("-j 1,x", "fatal: Bad job/step specified: x"),
        ("1 -o foo", "error: Invalid field requested: \"foo\""),
        ("1 -o pids%99999999", "error: Invalid field requested: \"pids%99999999\""),
    ] {
        assert_eq!(parse(&words(line)).unwrap_err().report("sstat"), format!("sstat: {text}"));
    }
}
