// What the console reads of the REST API's answers. /api/v1/openapi.json describes all of them.
declare namespace Api {
  interface Problem {
    code: string;
    message: string;
    details: string[];
  }

  interface Replica {
    name: string;
    role: string;
    term: number;
    applied: number;
    http: string;
    version: string | null;
  }

  interface Status {
    cluster: string;
    leader: string | null;
    replicas: Replica[];
    alarms: { kind: string; message: string }[];
    now: number;
  }

  interface Session {
    user: string;
    uid: number;
    operator: boolean;
    administrator: boolean;
    expires: number | null;
  }

  interface Event {
    cursor: string;
    kind: string;
    time: number;
    job?: { id: number; label: string; name: string; state: string };
    node?: string;
  }

  interface Amount {
    name: string;
    type: string | null;
    count: number;
  }

  interface Job {
    id: number;
    label: string;
    array_id: number | null;
    count: number;
    name: string;
    comment: string | null;
    user: string;
    uid: number;
    account: string | null;
    qos: string | null;
    partition: string;
    reservation: string | null;
    state: string;
    reason: string | null;
    held: boolean;
    priority: number;
    dependency: string | null;
    submitted: number;
    started: number | null;
    ended: number | null;
    expected_start: number | null;
    expected_end: number | null;
    time_limit: number | null;
    elapsed: number;
    nodes: string | null;
    planned_nodes: string | null;
    planned_partition: string | null;
    node_count: number;
    cpus: number;
    tasks: number;
    memory: number;
    gres: Amount[];
    licenses: Amount[];
    restarts: number;
    exit_code: number | null;
    signal: number | null;
    working_directory: string | null;
    output: string | null;
  }

  interface Jobs {
    jobs: Job[];
    total: number;
    next: string | null;
    now: number;
  }

  interface OtherJob {
    id: number;
    label: string;
    user: string;
    partition: string;
    priority: number;
    time: number | null;
    tres: string | null;
    amount: number;
  }

  interface Step {
    id: string;
    name: string;
    state: string;
    exit_code: number | null;
    started: number | null;
    ended: number | null;
    cpu_seconds: number | null;
    peak_memory: number | null;
  }

  interface Why {
    job: Job;
    sentences: string[];
    shortages: { tres: string; needed: number; free: number; total: number }[];
    holders: OtherJob[];
    holder_count: number;
    ahead: OtherJob[];
    ahead_count: number;
    steps: Step[];
  }

  interface Gres {
    name: string;
    type: string | null;
    total: number;
    allocated: number;
    unavailable: number;
  }

  interface License {
    name: string;
    total: number;
    allocated: number;
    reserved: number;
  }

  interface Node {
    name: string;
    state: string;
    flags: string[];
    reason: string | null;
    reason_by: string | null;
    reason_since: number | null;
    partitions: string[];
    features: string[];
    cpus: number;
    allocated_cpus: number;
    memory: number;
    allocated_memory: number;
    gres: Gres[];
    jobs: number;
    load: number | null;
    free_memory: number | null;
    booted: number | null;
    version: string | null;
  }

  interface Nodes {
    nodes: Node[];
    total: number;
    next: string | null;
  }

  interface Partition {
    name: string;
    state: string;
    hidden: boolean;
  }

  interface Reservation {
    name: string;
    start: number;
    end: number;
    nodes: string | null;
    node_count: number;
    licenses: Amount[];
    users: string[];
    accounts: string[];
    flags: string[];
  }

  interface Share {
    association: { account: string; user: string | null; partition: string | null; shares: number | null };
    depth: number;
    normalized_shares: number;
    raw_usage: number;
    effective_usage: number;
    fair_share: number | null;
  }

  /** By path. */
  interface Answers {
    "/status": Status;
    "/session": Session;
    "/jobs": Jobs;
    "/nodes": Nodes;
    "/partitions": { partitions: Partition[] };
    "/licenses": { licenses: License[] };
    "/gres": { gres: Gres[] };
    "/reservations": { reservations: Reservation[] };
    "/shares": { shares: Share[] };
    [path: `/jobs/${string}/why`]: Why;
    [path: `/nodes/${string}`]: Node;
  }
}
