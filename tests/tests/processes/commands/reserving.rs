//! Reservations, from `scontrol create` to a job's environment.

use muster_tests::cluster::Cluster;
use muster_tests::shell::is_root;

use super::{occupy, read_through};

#[test]
fn reservations_are_made_used_and_removed() {
    read_through(&[a_class, maintenance, billing]);
}

fn a_class(cluster: &Cluster) {
    let create = "scontrol create reservation StartTime=now Duration=60 Nodes=n2";
    cluster.fails(&format!("{create} Users=no-such-user"), "Invalid user id\nthere is no user no-such-user");
    let made = cluster.ok(&format!("{create} ReservationName=class Users=$(id -u) Licenses=sim:1"));
    assert_eq!(made, "Reservation created: class");
    cluster.fails(&format!("{create} Users=root"), "Error creating the reservation: Requested reservation overlaps");
    cluster.wait_for_output("sinfo -T | awk '{print $1, $2, $5, $6}' | tail -1", "class ACTIVE 01:00:00 n2");
    cluster.wait_for_output("sinfo -h -p main -o '%t %N'", "resv n2\nidle n1");
    assert!(cluster.ok("scontrol show lic").contains(" Free=2 Reserved=1 "));
    let shown = cluster.ok("scontrol show res class");
    assert!(shown.contains(&format!("TRES=cpu=4,license/sim=1\n   Users={} ", cluster.ok("id -un"))), "{shown}");

    let report = "sh -c 'echo $SLURM_JOB_RESERVATION $SLURM_JOB_QOS $SLURMD_NODENAME'";
    assert_eq!(cluster.ok(&format!("SLURM_RESERVATION=class srun {report}")), "class normal n2");
    assert_eq!(cluster.ok(&format!("salloc -Q --reservation=class srun {report}")), "class normal n2");
    cluster.fails("sbatch --reservation=nosuch --wrap true", "Requested reservation is invalid");

    let outsider = cluster.submit("-w n2 --wrap 'sleep 600'");
    cluster.wait_for_output("squeue -h -o '%v %r'", "(null) ReqNodeNotAvail, May be reserved for other job");
    assert!(cluster.ok(&format!("muster why {outsider}")).contains("it would run into reservation class"));
    cluster.ok(&format!("scontrol update JobId={outsider} Reservation=class"));
    cluster.wait_for_state(outsider, "RUNNING");
    let other = occupy(cluster, "");
    assert_eq!(cluster.ok("squeue -h -R class -o '%i %v'"), format!("{outsider} class"));

    if is_root("what another user may not do") {
        cluster.fails_as("nobody", "sbatch --reservation=class --wrap true", "Access denied to requested reservation");
        cluster.fails_as("nobody", "scontrol update res=class Users+=nobody", "slurm_update error: Invalid user id");
    }
    assert_eq!(cluster.ok("scontrol update ReservationName=class Duration+=30"), "Reservation updated.");
    cluster.fails("scontrol delete ReservationName=class", "ReservationName=class: Requested reservation is in use");
    cluster.ok("scancel -R class");
    cluster.wait_for_output("squeue -h -o %i", &other.to_string());
    cluster.ok("scontrol delete ReservationName=class");
    assert_eq!(cluster.ok("scontrol show res"), "No reservations in the system");
}

fn maintenance(cluster: &Cluster) {
    cluster.ok("scontrol create res=work StartTime=now+30minutes Duration=60 Users=root Nodes=ALL Flags=MAINT,WEEKLY");
    let long = cluster.submit("--wrap true");
    cluster.wait_for_output("squeue -h -o %r", "ReqNodeNotAvail, Reserved for maintenance");
    cluster.wait_for_state(cluster.submit("-t 10 --wrap true"), "COMPLETED");
    cluster.wait_for_output("squeue -h -o %i", &long.to_string());
    cluster.ok("scontrol update res=work StartTime=now");
    cluster.wait_for_output("sinfo -h -p main -t maint -o '%T %N'", "maint n[1-2]");
    assert!(cluster.ok("scontrol show node n1").contains(" State=IDLE+MAINTENANCE+RESERVED "));
    cluster.ok("scontrol delete res work");
    cluster.wait_for_state(long, "COMPLETED");
}

fn billing(cluster: &Cluster) {
    cluster.ok("scontrol update PartitionName=short TRESBillingWeights=CPU=3,Mem=1G DenyQos=low");
    cluster.fails("sbatch -p short -q low --wrap true", "Invalid qos specification");
    let job = occupy(cluster, "-p short --mem=2G");
    assert!(cluster.ok(&format!("scontrol show job {job}")).contains(" TRES=cpu=1,mem=2G,node=1,billing=5\n"));
    assert!(cluster.ok("scontrol show node n1").contains(" CfgTRES=cpu=4,mem=8000M,billing=19\n"));
}
