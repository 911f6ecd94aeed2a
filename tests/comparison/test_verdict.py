"""A comparison that hides too much would pass anything, so these show what it still tells apart."""

import unittest

from .notation import Case, Outcome
from .verdict import every_error_line, first_error_line, matches


def same_output(command, slurm, muster):
    return matches(Case("", "alice", command, Outcome(slurm)), Outcome(muster), every_error_line)


def same_errors(rule, command, slurm, muster):
    return matches(Case("", "alice", command, Outcome([], slurm, 1)), Outcome([], muster, 1), rule)


class Masks(unittest.TestCase):
    def test_what_varies_is_hidden(self):
        for command, slurm, muster in [
            ("scontrol show job", "StartTime=2025-01-02T03:04:05", "StartTime=2026-11-12T13:14:15"),
            ("squeue", "7 R 0:16 n1", "7 R 0:03 n1"),
            ("srun true", "srun: job 31 queued", "srun: job 4 queued"),
            ("sshare", "lab 0.500000         114      0.569296", "lab 0.500000          98      0.612000"),
        ]:
            with self.subTest(command):
                self.assertTrue(same_output(command, [slurm], [muster]))

    def test_the_rest_is_compared(self):
        for command, slurm, muster in [
            ("scontrol show job", "StartTime=2026-01-02T03:04:05", "StartTime=Unknown"),
            ("scontrol show job", "Deadline=2099-01-02T03:04:05", "Deadline=2099-01-02T04:04:05"),
            ("scontrol show job", "ExitCode=0:15", "ExitCode=0:53"),
            ("squeue", "7 R  0:16", "7 R 0:16 "),
            ("squeue", "limit=30:00", "limit=20:00"),
            ("sacct", "7 FAILED 0:15", "7 FAILED 0:11"),
            ("sbatch job", "Submitted batch job 3", "Submitted batch job 4"),
            ("sshare", "lab 0.500000         114      0.569296", "lab 0.500000           0      0.569296"),
            ("sshare", "lab 0.500000         114      0.569296", "lab 0.250000         114      0.569296"),
        ]:
            with self.subTest(slurm):
                self.assertFalse(same_output(command, [slurm], [muster]))

    def test_only_sacct_may_reorder_jobs_and_never_steps(self):
        self.assertTrue(same_output("sacct", ["10|a", "9|b"], ["9|b", "10|a"]))
        self.assertFalse(same_output("sacct", ["9.0|a", "9.1|b"], ["9.1|b", "9.0|a"]))
        self.assertFalse(same_output("squeue", ["10|a", "9|b"], ["9|b", "10|a"]))


class Errors(unittest.TestCase):
    def test_a_cause_may_follow_but_not_come_first_or_alone(self):
        for rule in every_error_line, first_error_line:
            self.assertTrue(same_errors(rule, "sbatch", ["failed"], ["failed", "because"]))
            self.assertFalse(same_errors(rule, "sbatch", ["failed"], ["because", "failed"]))
            self.assertFalse(same_errors(rule, "sbatch", [], ["warning"]))
            self.assertFalse(same_errors(rule, "srun", ["failed"], []))

    def test_transcripts_need_every_line_and_in_order_except_from_srun(self):
        self.assertFalse(same_errors(every_error_line, "sbatch", ["a", "b"], ["a"]))
        self.assertFalse(same_errors(every_error_line, "sbatch", ["a", "b", "c"], ["a", "c", "b"]))
        self.assertTrue(same_errors(every_error_line, "srun", ["a", "b"], ["b", "a"]))
        self.assertFalse(same_errors(every_error_line, "srun", ["a", "a"], ["a"]))

    def test_the_exit_status_counts(self):
        self.assertFalse(matches(Case("", "alice", "true", Outcome()), Outcome(status=1), first_error_line))
