use super::*;

fn accounting(main: &str) -> pb::AccountingConfig {
    site(main).accounting.unwrap()
}

#[test]
fn each_kind_of_enforcement_implies_those_below_it() {
    for (words, expected) in [
        ("none", [false, false, false, false]),
        ("Associations", [true, false, false, false]),
        ("limits", [true, true, false, false]),
        ("qos", [true, false, true, false]),
        ("safe", [true, true, false, true]),
        ("all", [true, true, true, true]),
    ] {
        let it = accounting(&format!("AccountingStorageEnforce={words}"));
        assert_eq!([it.enforce_associations, it.enforce_limits, it.enforce_qos, it.enforce_safe], expected, "{words}");
    }
}

#[test]
fn retention_is_in_months_unless_it_says_otherwise() {
    let keep = |value: &str| accounting(&format!("PurgeJobAfter={value}")).keep_jobs;
    assert_eq!(["2", "2months", "1Day", "6hours", "NONE"].map(keep), [62 * 86400, 62 * 86400, 86400, 6 * 3600, 0]);
    for value in ["0", "soon", "3weeks", "99999months"] {
        refused(&format!("PurgeJobAfter={value}"), &[], "slurm.conf:2", "expected a time");
    }
}

#[test]
fn billing_weights_read_back_as_they_were_meant() {
    let line = |weights: &str| format!("NodeName=n1\nPartitionName=p Nodes=ALL TRESBillingWeights=\"{weights}\"");
    let weights = &site(&line("CPU=1.0,Mem=0.25G,GRES/gpu:A100=2")).partitions[0].billing_weights;
    assert_eq!(crate::tres::show_weights(weights), "cpu=1,mem=0.25G,gres/gpu:A100=2");
    for (weights, cause) in
        [("CPU", "TRES=WEIGHT"), ("Disk=1", "expected CPU"), ("CPU=-1", "from 0"), ("CPU=NaN", "from 0")]
    {
        refused(&line(weights), &[], "slurm.conf:3", cause);
    }
}

#[test]
fn only_what_is_measured_is_tracked() {
    let line = "AccountingStorageTRES=cpu,GRES/gpu,gres/gpu,license/sim,bb/cray";
    assert_eq!(accounting(line).tres, ["gres/gpu", "license/sim"]);
    assert!(warnings(line, &[]).contains("it is not measured"));
}
