// The answers under /api, which ../pages/*.rs make. A time is in RFC 3339, unless it is in a column of a chart.

type Child = import("preact").ComponentChildren;
type Params = Record<string, string>;
type Amounts = Record<string, string>;
type NodeState = "Calm" | "Pressured" | "Stalled" | "Unknown";

interface Route {
  page: string;
  /** What the page is about. Both are empty for a list. */
  namespace: string;
  name: string;
  params: Params;
}

interface Link {
  page: string;
  namespace?: string;
  name?: string;
}

interface Feed {
  state: "loading" | "polled" | "forbidden" | "lost";
  message?: string;
  since?: string;
}

interface Context {
  server: string;
  namespace: string | null;
  now: string;
  /** By the plural of a kind. One that is watched without trouble is left out. */
  feeds: Record<string, Feed | undefined>;
  urgent: number;
  /** In seconds from the start of the run. */
  simulation: { at: number; moments: number[] } | null;
}

interface Reply<Data> {
  context: Context;
  data: Data | null;
  error: string | null;
}

/** What a page is drawn from. */
interface View<Data> {
  data: Data;
  route: Route;
  context: Context;
}

interface Part<Row> {
  rows: Row[];
  from: number;
  total: number;
  size: number;
}

interface Bar {
  /** Such as cpu, or cpu@spot for its part in one flavor. */
  resource: string;
  label: string;
  used: number;
  cap: number | null;
  guaranteed: number | null;
}

interface Trend {
  /** In Unix seconds. */
  at: number[];
  running: number[];
  waiting: number[];
  used: Record<string, number[]>;
}

interface Hours {
  budget: { resource: string; spent: number; allowed: number; per: string; renews: string | null }[];
  byDay: { days: string[]; hours: Record<string, number[]> };
}

interface Attention {
  topic: string;
  isUrgent: boolean;
  about: Link | null;
  message: string;
  since: string | null;
}

interface Heat {
  state: NodeState;
  pressure: number | null;
  requested: number;
}

interface Tile extends Heat {
  name: string;
}

interface NodeSummary extends Tile {
  marks: string[];
  reason: string | null;
  since: string | null;
  pools: string[];
}

interface NodeRow extends NodeSummary {
  strip: (Heat & { at: string })[];
}

interface NodesPage {
  states: Record<NodeState, number>;
  groups: { pools: string; tiles: Tile[] }[];
  table: Part<NodeRow>;
  columns: number;
  from: string | null;
  unread: number;
  whyUnread: string | null;
}

interface Stall {
  from: string;
  until?: string;
  reason: string;
  causes: { pod: string; requestedBytes: number; usedBytes: number }[];
  evicted: string[];
}

interface NodePage {
  node: NodeSummary;
  bars: Bar[];
  trend: { at: number[] } & Record<"requested" | "cpu" | "memory" | "io" | "stall", (number | null)[]>;
  stallAbove: number | null;
  whyUnread: string | null;
  stalls: Stall[];
  pods: Part<{ namespace: string; name: string; workload: string; queue: string; requests: Amounts; since: string }>;
}

interface TreeRow {
  about: Required<Link>;
  depth: number;
  running: number;
  waiting: number;
  bars: Bar[];
  moreQueues: number;
}

interface PoolsPage {
  tree: TreeRow[];
  queuesOutside: number;
}

interface PoolPage extends Hours {
  tree: TreeRow[];
  parent: string | null;
  reclaimAfter: string | null;
  openNodes: number | null;
  closedNodes: number | null;
  outside: string[];
  warnings: string[];
  trend: Trend;
}

/** Why work waits, in the leader's words. */
interface Told {
  reason: string;
  message: string;
  blocked?: boolean;
}

interface QueueRow {
  namespace: string;
  name: string;
  state: "Open" | "Paused" | "Closed";
  pool: string | null;
  running: number;
  waiting: number;
  bars: Bar[];
  head: (Told & { name: string; since: string; expectedStart?: string }) | null;
}

interface LineRow {
  position: number | null;
  name: string;
  pods: number;
  needs: Amounts;
  since: string;
  reason: string;
  message: string;
  needsSomeone: boolean;
  start: { at: string; basis: string } | null;
  noStart: string | null;
}

interface Span {
  name: string;
  stage: string;
  pods: number;
  holds: Amounts;
  flavors: string[];
  arrival: string | null;
  from: string;
  until: string | null;
  basis: string | null;
}

interface QueuePage extends Hours {
  queue: QueueRow;
  attention: Attention[];
  warnings: string[];
  recent: { medianWait: string; longestWait: string } | null;
  wouldHaveWaited: number | null;
  overQuotaSeconds: number | null;
  trend: Trend;
  /** These two are absent for a user who may not list pods. */
  line?: Part<LineRow>;
  timeline?: { spans: Span[]; moreRunning: number };
}

interface WorkloadRow {
  namespace: string;
  name: string;
  queue: string;
  running: number;
  waiting: number;
  since: string;
  requests: Amounts;
  told: Told | null;
}

interface WorkloadPage {
  queue: string | null;
  partOf: string | null;
  stages: Record<string, number>;
  pods: Part<{
    name: string;
    stage: string;
    node: string | null;
    flavor: string | null;
    requests: Amounts;
    arrival: string;
    released: string | null;
  }>;
  runs: { pod: string; from: string; until: string; outcome: string }[];
}

interface OverviewPage {
  attention: Attention[];
  attentionTotal: number;
  running: number;
  waiting: number;
  queues: number;
  queuesWaiting: number;
  heads: QueueRow[];
  states: Record<NodeState, number>;
  tiles: Tile[];
  pools: TreeRow[];
  trend: Trend;
}
