//! Fair Tree against Slurm. Each file in `tests/fair-tree` is what Slurm 22.05 printed for one tree; docs/accounts.md
//! says how to make one.

use std::path::Path;

use itertools::Itertools;

use crate::sacctmgr::{load, new_world, sshare};

/// The tree that `sshare` shows, as a file for `sacctmgr load`.
fn tree_of(shares: &str) -> String {
    let (mut file, mut path) = ("Cluster - test\n".to_owned(), vec!["root"]);
    for line in shares.lines().skip(2) {
        let (account, user, partition, shares) = line.split('|').next_tuple().unwrap();
        path.truncate(account.len() - account.trim_start().len());
        file += &format!("Parent - {}\n", path.last().unwrap());
        if user.is_empty() {
            path.push(account.trim());
            file += &format!("Account - {}:Fairshare={shares}\n", account.trim());
        } else {
            file += &format!("User - {user}:Partition={partition}:Fairshare={shares}\n");
        }
    }
    file
}

#[test]
fn the_ranking_is_slurms() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fair-tree").read_dir().unwrap().collect_vec();
    assert!(files.len() >= 3);
    for path in files.into_iter().map(|entry| entry.unwrap().path()) {
        let slurms = std::fs::read_to_string(&path).unwrap();
        let mut world = new_world("");
        load(&mut world, "", Some(&tree_of(&slurms)), Some(&slurms)).unwrap();
        let options = format!("-a -P -o {}", slurms.lines().next().unwrap().replace('|', ","));
        for _ in 0..2 {
            let ours = sshare(&world, &options);
            ours.lines().zip_eq(slurms.lines()).for_each(|(ours, slurms)| assert_eq!(ours, slurms, "in {path:?}"));
            world.fail_over();
        }
    }
}
