use jiff::tz::TimeZone;
use muster_proto::pb::accounting_record::Kind as Record;

use super::*;
use crate::options::tests::words;
use crate::options::{Context, sreport};
use crate::sacct::tests::{NOW, clock, site};

const DAY: u64 = 86_400;

/// A day of a cluster with 8 CPUs. `theory` is under `physics`, and `gone` has been deleted.
fn reply() -> pb::QueryReply {
    let tres = |cpus: u64| Tres::from([("cpu".to_owned(), cpus), ("mem".to_owned(), 1000 * cpus)]);
    let line = |(user, account, minutes): (&str, &str, u64)| pb::UsageLine {
        user: user.into(),
        account: account.into(),
        tres: tres(60 * minutes),
        runs: 1,
    };
    let lines = [("ann", "physics", 1000), ("ann", "theory", 1500), ("bob", "gone", 2000), ("cat", "theory", 108)];
    let report =
        pb::Report { lines: lines.map(line).into(), capacity: tres(8 * DAY), down: tres(DAY), ..Default::default() };
    let below = |(account, parent): (&str, &str)| {
        let association = pb::Association { account: account.into(), parent: parent.into(), ..Default::default() };
        pb::AccountingRecord { kind: Some(Record::Association(association)) }
    };
    let accounting = [("root", ""), ("physics", "root"), ("theory", "physics"), ("idle", "root")].map(below).into();
    pb::QueryReply { report: Some(report), cluster: Some(site()), accounting, ..Default::default() }
}

fn parse(line: &str) -> Result<Sreport, Error> {
    sreport::parse(&words(line), Context { variables: &[], now: clock })
}

fn printed(line: &str) -> Result<String, Error> {
    render(&parse(line)?, &reply(), &Style::new(NOW, TimeZone::UTC), str::to_uppercase)
}

/// With `;` between them.
fn rows(line: &str) -> String {
    printed(&format!("-nP {line}")).unwrap().lines().join(";")
}

#[test]
fn utilization_divides_what_the_cluster_had() {
    let expected = concat!(
        "--------------------------------------------------------------------------------\n",
        "Cluster Utilization 2027-01-14T00:00:00 - 2027-01-14T23:59:59\n",
        "Usage reported in CPU Minutes\n",
        "--------------------------------------------------------------------------------\n",
        "  Cluster Allocate     Down PLND Dow     Idle  Planned Reported \n",
        "--------- -------- -------- -------- -------- -------- -------- \n",
        "     demo     4608     1440        0     5472        0    11520 \n",
    );
    assert_eq!(printed("cluster utilization").unwrap(), expected);
    assert_eq!(rows("cl UT -t percent format=alloc,down,idle,trescount"), "40.00%|12.50%|47.50%|8");
    assert_eq!(
        rows("cluster util -t HourPer -T mem,gres/gpu format=tresname,alloc"),
        "mem|76800(40.00%);gres/gpu|0(0.00%)"
    );
    assert_eq!(rows("cluster util -T all format=tresname"), "cpu;mem;billing;gres/gpu");
    let wide = printed("cluster util -t sec -T mem format=down,reported").unwrap();
    assert!(wide.contains("TRES Seconds\n") && wide.ends_with("-------- --------- \n86400000 691200000 \n"), "{wide}");
}

#[test]
fn accounts_are_summed_up_the_tree() {
    let report =
        |conditions: &str| rows(&format!("cluster AccountUtilizationByUser format=account,login,used {conditions}"));
    assert_eq!(
        report("tree"),
        "root||4608; gone||2000;  gone|bob|2000; physics||2608;  physics|ann|1000;  \
         theory||1608;   theory|ann|1500;   theory|cat|108"
    );
    assert_eq!(report("Accounts=Theory"), "theory||1608;theory|ann|1500;theory|cat|108");
    assert_eq!(report("account=physics user=cat"), "theory|cat|108");
}

#[test]
fn users_are_ranked_by_usage() {
    assert_eq!(rows("user top TopCount=2"), "demo|bob|BOB|gone|2000|0;demo|ann|ANN|theory|1500|0");
    assert_eq!(
        rows("user top group format=login,account,used"),
        "ann|physics, theory|2500;bob|gone|2000;cat|theory|108"
    );
    assert_eq!(rows("cluster UserUtilizationByAccount accounts=theory format=l,u"), "ann|1500;cat|108");
    let title = "Top 10 Users 2027-01-15T00:00:00 - 2027-01-15T07:59:59 (28800 secs)\n";
    assert!(printed("user top start=today").unwrap().contains(title));
}

#[test]
fn what_is_lacking_is_refused_by_name() {
    for (line, text) in [
        ("", "The interactive mode is not supported"),
        ("job SizesByAccount", "The report `job SizesByAccount` is not supported"),
        ("cluster UserUtilizationByWckey", "The report `cluster UserUtilizationByWckey` is not supported"),
        ("nosuch", "invalid keyword: nosuch"),
        ("cluster", "too few arguments for keyword:cluster"),
        ("user top wckeys=a", " Unknown condition: wckeys=a"),
        ("user top format=idle", "Invalid field requested: \"idle\""),
        ("user top -t weeks", "unknown time format weeks"),
        ("user top -T gres/fpga", "No valid TRES given\ngres/fpga is not one of"),
        ("user nosuch", "Not valid report nosuch"),
        ("user top start=never", "Invalid time specification"),
        ("user top start=now end=today", "The period is empty"),
    ] {
        let report = printed(line).unwrap_err().report("sreport");
        assert!(report.contains(text), "{line}: {report}");
    }
}
