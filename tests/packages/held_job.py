"""A job that runs until it is let go, and then starts a step."""

from machines import Lab, wait_for


class HeldJob:
    def __init__(self, lab: Lab, node: str) -> None:
        self.head, self.node = lab["head1"], lab[node]
        script = "echo began; until rm go-$SLURM_JOB_ID 2>/dev/null; do sleep 0.1; done; srun echo ended"
        self.id = self.head.run(f"sbatch --parsable --nodelist {node} --wrap '{script}'", "tester")
        self.output = f"/home/tester/slurm-{self.id}.out"
        wait_for("the job to begin", lambda: self.node.succeeds(f"grep began {self.output}"))

    def finish(self) -> None:
        """Asserts that it has run once, and to its end."""
        self.node.run(f"touch go-{self.id}", "tester")
        wait_for("the job to end", lambda: self.id not in self.head.run("squeue --noheader --format %i").split())
        assert self.head.run(f"sacct -XnP --duplicates --jobs {self.id} --format State") == "COMPLETED"
        assert self.node.run(f"cat {self.output}") == "began\nended"
