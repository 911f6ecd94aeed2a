//! Failures that other schedulers have had. `sim/scenarios` has the scripts and what each expects.

use muster_tests::sim::{Scenario, Trial};

use crate::{assert_passed, sweep};

fn play(scenario: Scenario) {
    assert_passed(&sweep([Trial { scenario: Some(scenario), ..1.into() }]));
}

#[test]
fn f1_acknowledged_jobs_and_votes_outlive_a_loss_of_all_power() {
    play(Scenario::PowerLoss);
}

#[test]
fn f2_no_node_goes_down_after_a_long_spell_without_a_leader() {
    play(Scenario::LongOutage);
}

#[test]
fn f3_a_script_runs_once_if_the_leader_dies_as_it_starts_it() {
    play(Scenario::DeathAtStart);
}

#[test]
fn components_start_together_and_once_if_the_leader_dies_as_it_starts_them() {
    play(Scenario::DeathAtJointStart);
}

#[test]
fn f4_a_late_exit_leaves_the_next_run_and_its_licenses_alone() {
    play(Scenario::LateExit);
}

#[test]
fn f5_the_state_is_the_same_after_a_restart_from_snapshots() {
    play(Scenario::RestartAfterPurge);
}

#[test]
fn f6_the_ids_of_purged_jobs_are_not_reused() {
    play(Scenario::IdsAfterPurge);
}

#[test]
fn f7_limits_hold_in_a_new_leaders_first_pass() {
    play(Scenario::LimitsAcrossFailover);
}

#[test]
fn f8_survivors_are_adopted_and_lost_runs_reported_at_once() {
    play(Scenario::NodeTroubles);
}

#[test]
fn f9_a_purged_job_never_runs_again() {
    play(Scenario::PurgedJob);
}

#[test]
fn f10_a_completing_job_keeps_its_licenses_across_a_failover() {
    play(Scenario::CompletingHolder);
}

#[test]
fn a_fenced_job_never_has_two_runs_alive() {
    play(Scenario::FencedNode);
}

#[test]
fn an_agent_that_was_frozen_starts_no_run_that_has_been_given_up() {
    play(Scenario::StaleOrder);
}

#[test]
fn a_mass_failure_requeues_nothing() {
    play(Scenario::MassFailure);
}

#[test]
fn a_restored_cluster_adopts_the_runs_it_knows_and_ends_the_others() {
    play(Scenario::Restore);
}

#[test]
fn a_cluster_recovered_from_one_store_keeps_its_jobs() {
    play(Scenario::Recover);
}

#[test]
fn a_node_is_drained_for_its_prolog_its_epilog_a_stuck_process_and_its_health() {
    play(Scenario::FailedProlog);
}

#[test]
fn a_new_leader_runs_the_programs_that_the_old_one_had_begun() {
    play(Scenario::OwedPrograms);
}

#[test]
fn an_allocation_ends_with_its_holder_and_is_never_requeued() {
    play(Scenario::DeadHolder);
}

#[test]
fn suspension_and_fencing_hold_on_every_node_of_a_run() {
    play(Scenario::LaterNodes);
}

#[test]
fn a_node_reboots_once_when_its_job_has_ended() {
    play(Scenario::Reboot);
}

#[test]
fn an_accounts_limits_hold_across_a_failover_and_stay_behind_when_it_moves() {
    play(Scenario::AccountLimits);
}

#[test]
fn usage_is_charged_once_across_a_failover_a_requeue_and_a_restart() {
    play(Scenario::ChargedOnce);
}

#[test]
fn only_a_qos_that_may_preempts_a_license_holder() {
    play(Scenario::QosPreemption);
}

#[test]
fn a_reservation_holds_across_a_failover_and_only_for_those_it_names() {
    play(Scenario::Reservation);
}

#[test]
fn a_job_leaves_history_when_it_is_old_enough_whatever_the_leaders_clock() {
    play(Scenario::Retention);
}

#[test]
fn power_saving_goes_on_under_each_new_leader_and_under_no_old_one() {
    play(Scenario::PowerCycle);
}

#[test]
fn a_node_that_never_comes_up_is_down_and_its_job_runs_elsewhere() {
    play(Scenario::FailedResume);
}

#[test]
fn a_node_that_joined_outlasts_a_new_configuration_and_a_restart() {
    play(Scenario::JoinedNode);
}

#[test]
fn a_token_holds_on_every_replica_until_it_is_revoked_or_expires() {
    play(Scenario::Tokens);
}

#[test]
fn a_watcher_misses_nothing_while_some_replica_remembers() {
    play(Scenario::Watchers);
}
