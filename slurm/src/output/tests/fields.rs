//! The fields that Slurm documents, and the ways that scripts ask for them.

use super::*;

const JOB_FIELDS: &str = "Account AccrueTime admin_comment AllocNodes AllocSID ArrayJobID ArrayTaskID AssocID \
    BatchFlag BatchHost BoardsPerNode BurstBuffer BurstBufferState Cluster ClusterFeature Command Comment Contiguous \
    Container Cores CoreSpec cpus-per-task cpus-per-tres Deadline DelayBoot Dependency DerivedEC EligibleTime EndTime \
    exit_code Feature GroupID GroupName HetJobID HetJobIDSet HetJobOffset JobArrayID JobID LastSchedEval Licenses \
    MaxCPUs MaxNodes MCSLabel mem-per-tres MinCpus MinMemory MinTime MinTmpDisk Name Network Nice NodeList NTPerBoard \
    NTPerCore NTPerNode NTPerSocket NumCPUs NumNodes NumTasks Origin OriginRaw OverSubscribe Partition PendingTime \
    PreemptTime Prefer Priority PriorityLong Profile QOS Reason ReasonList Reboot ReqNodes ReqSwitch Requeue \
    Reservation ResizeTime RestartCnt SchedNodes SCT SelectJobInfo SiblingsActive SiblingsActiveRaw SiblingsViable \
    SiblingsViableRaw Sockets SPerBoard StartTime State StateCompact STDERR STDIN STDOUT SubmitTime system_comment \
    Threads TimeLeft TimeLimit TimeUsed tres-alloc tres-bind tres-freq tres-per-job tres-per-node tres-per-socket \
    tres-per-task UserID UserName Wait4Switch WCKey WorkDir";

const STEP_FIELDS: &str = "ArrayJobID ArrayTaskID Cluster Container CPUFreq JobID Network Nodes NumCPUs NumTasks \
    Partition ResvPort StartTime StepID StepName StepState TimeLimit TimeUsed UserID UserName cpus-per-tres \
    mem-per-tres tres-bind tres-freq tres-per-node tres-per-socket tres-per-step tres-per-task";

const NODE_FIELDS: &str = "AllocMem AllocNodes Available Cluster Comment Cores CPUs CPUsLoad CPUsState DefaultTime \
    Disk Extra Features features_act FreeMem Gres GresUsed Groups MaxCPUsPerNode Memory NodeAddr NodeAI NodeAIOT \
    NodeHost NodeList Nodes OverSubscribe Partition PartitionName Port PreemptMode Priority PriorityJobFactor \
    PriorityTier Reason Root Size SocketCoreThread Sockets StateCompact StateLong StateComplete Threads Time \
    TimeStamp User UserLong Version Weight";

fn unknown<R>(table: &[Field<R>], names: &str, letters: &str) -> Vec<String> {
    let letters = letters.chars().map(|letter| format!("%{letter}")).join("");
    let formats = [Format::Names(names.replace(' ', ",")), Format::Letters(letters)];
    formats.iter().flat_map(|format| Layout::parse(table, format).invalid).collect()
}

#[test]
fn every_documented_field_is_known() {
    let alphabet: String = ('a'..='z').chain('A'..='Z').collect();
    assert_eq!(unknown(&job_fields::fields(), JOB_FIELDS, &alphabet), [""; 0]);
    assert_eq!(unknown(&step::fields(), STEP_FIELDS, "AbijlMNPSuU"), [""; 0]);
    assert_eq!(unknown(&node_fields::fields(), NODE_FIELDS, "aAbBcCdDeEfFgGhHIlLmMnNoOpPrRsStTuUvVwXYZz"), [""; 0]);
}

#[test]
fn a_suffix_without_a_width_leaves_every_value_bare() {
    let format: String = JOB_FIELDS.split(' ').map(|name| format!("{name}:\x1f,")).collect();
    let listing = list_jobs(&format!("-O {format}"), &[running(1, "a"), waiting(2, "b", 5)]);
    assert_eq!(listing.lines().count(), 3);
    for line in listing.lines() {
        let values = line.split_terminator('\x1f').collect_vec();
        assert_eq!(values.len(), JOB_FIELDS.split(' ').count(), "{line}");
        assert!(values.iter().all(|value| value.trim() == *value), "{line}");
    }
}

#[test]
fn jobs_sort_by_the_name_of_their_state_and_unknown_ends_come_first() {
    let mut done = running(3, "a");
    done.record.as_mut().unwrap().set_state(JobState::Completed);
    let jobs = [running(1, "a"), waiting(2, "b", 5), done];
    assert_eq!(list_jobs("-h -S T -o %T", &jobs), "COMPLETED\nPENDING\nRUNNING\n");
    assert_eq!(list_jobs("-h -S e -o %i", &jobs[..2]), "2\n1\n");
}

#[test]
fn ties_fall_as_in_slurm() {
    let mut late = in_array(running(8, "a"), 5, [3]);
    late.record.as_mut().unwrap().run.as_mut().unwrap().started += 5;
    let tasks = [in_array(running(6, "a"), 5, [1]), in_array(running(7, "a"), 5, [2]), late];
    assert_eq!(list_jobs("-h -o %i", &tasks), "5_3\n5_1\n5_2\n");
    assert_eq!(list_jobs("-h -o %i -j 5", &tasks), "5_3\n5_2\n5_1\n");
    let jobs = [waiting(1, "a", 1), in_array(waiting(2, "a", 1), 2, [1, 2]), waiting(3, "a", 1)];
    assert_eq!(list_jobs("-h -o %i -r", &jobs), "3\n2_1\n2_2\n1\n");
    assert_eq!(list_jobs("-h -o %i -r --start", &jobs), "1\n2_1\n2_2\n3\n");
}

#[test]
fn a_record_spells_nodes_and_mail_as_slurm_does() {
    let mut view = waiting(1, "a", 1);
    let spec = view.spec.as_mut().unwrap();
    spec.parsed.as_mut().unwrap().required_nodes = Some(pb::NameList { names: vec!["c1".into(), "c2".into()] });
    spec.request.as_mut().unwrap().mail_type = Some("time_limit_50,all".into());
    let shown = show::job(&Job::new(&view, &style()), false).text(true);
    assert!(shown.contains(" ReqNodeList=c[1-2] "), "{shown}");
    assert!(shown.contains(" MailType=INVALID_DEPEND,BEGIN,END,FAIL,REQUEUE,STAGE_OUT,TIME_LIMIT_50 "), "{shown}");
}

#[test]
fn a_jobs_layout_is_shown() {
    let mut view = waiting(1, "a", 1);
    let request = view.spec.as_mut().unwrap().request.as_mut().unwrap();
    (request.sockets_per_node, request.cores_per_socket, request.contiguous) = (Some(1), Some(2), Some(true));
    (request.tasks_per_socket, request.tasks_per_core, request.preferred) = (Some(4), Some(3), Some("big".into()));
    let shown = show::job(&Job::new(&view, &style()), false).text(true);
    for part in [
        " ReqB:S:C:T=0:0:2:* ",
        " Socks/Node=1 NtasksPerN:B:S:C=0:0:4:3 ",
        " Prefer=big OverSubscribe=OK Contiguous=1 ",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    assert_eq!(list_jobs("-h -O sct:/,contiguous:/,ntpersocket:/,ntpercore:/,prefer:", &[view]), "1:2:*/1/4/3/big\n");
}

#[test]
fn tasks_that_wait_apart_are_listed_with_the_rest() {
    let mut held = in_array(waiting(7, "a", 1), 5, [4]);
    held.record.as_mut().unwrap().set_hold(pb::Hold::User);
    let mut moved = in_array(waiting(8, "a", 1), 5, [6]);
    moved.spec.as_mut().unwrap().parsed.as_mut().unwrap().partitions.as_mut().unwrap().names = vec!["gpu".into()];
    let jobs = [in_array(waiting(5, "a", 1), 5, [3, 5]), held, moved];
    assert_eq!(list_jobs("-h -S i -o %i:%r", &jobs), "5_[3-5]:Priority,JobHeldUser\n5_6:Priority\n");
    assert_eq!(list_jobs("-h -o %i -S i --array-unique", &jobs), "5_[3,5%2]\n5_4\n5_6\n");
    assert_eq!(list_jobs("-h -o %i -S i -r", &jobs), "5_3\n5_4\n5_5\n5_6\n");
}

#[test]
fn a_long_list_of_tasks_is_cut() {
    let view = in_array(waiting(5, "a", 1), 5, [1, 4, 7, 10, 13, 16, 19, 22, 500]);
    let shown = |task_list_limit| Job::new(&view, &Style { task_list_limit, ..style() }).id_text();
    assert_eq!([0, 20, 1].map(shown), ["5_[1,4,7,10,13,16,19,22,500%2]", "5_[1,4,7,10,13,16,1...%2]", "5_[...%2]"]);
}

#[test]
fn formats_that_conflict_are_refused() {
    let refusal = |line| squeue::parse(&words(line), context(&[]), uid_of).unwrap_err().report("squeue");
    assert_eq!(refusal("-o %i -O name"), "squeue: error: -O (--Format) is incompatible with -o (--format)");
    assert!(refusal("-o %i -l").starts_with("squeue: fatal: Options -o(--format) and -l(--long) are mutually"));
}

#[test]
fn sinfo_spells_all_and_empty_lines_as_slurm_does() {
    let all = list_nodes("-n n1 -o %all");
    assert!(all.starts_with("AVAIL|ACTIVE_FEATURES|") && all.contains("|S:C:T|NODES(A/I) |"), "{all}");
    assert!(all.contains("|CLUSTER |SOCKETS |CORES |THREADS \n"), "{all}");
    assert_eq!(list_nodes("-h -t down -o %P|%f|%E|%O|%n|%T"), "main*|(null)|none|0.00||n/a\n");
    assert_eq!(list_nodes("-h -t dra -o %N") + &list_nodes("-h -t mix -o %N"), "n9\n");
}
