// Turns the master's counters into each pool's history and health.
/* exported POLL_INTERVAL, FAILING_SHARE, sum, placesTaken, record */

/**
 * What /status.json holds.
 * @typedef {{ buckets: number[], sum_micros: number }} Histogram
 * @typedef {{ duration_micros: number, method: string, path: string, script: string }} RunningRequest
 * @typedef {{
 *   pid: number, state: string, draining: boolean, requests: number, memory_bytes: number, request: RunningRequest,
 * }} BusyWorker
 * @typedef {Record<"replies" | "failed_replies" | "crashes" | "timeouts" | "memory_kills" | "longest_queue", number>} Recent
 * @typedef {{
 *   memory_bytes: number, memory_limit_bytes: number | null, memory_kills: number, throttled_micros: number,
 * }} Group
 * @typedef {{ used_bytes: number, free_bytes: number, wasted_bytes: number, hits: number, misses: number }} Opcache
 * @typedef {{
 *   name: string, kind: string, mode: string, listen: string | null, wedged: string | null, started: number,
 *   taken: number, max_children: number, held_by: string | null, busy: number, idle: number, max_children_reached: number, queue: number,
 *   requests: number, slow_requests: number, shed_requests: number, memory_bytes: number, replies: Record<string, number>,
 *   waiting: Histogram, running: Histogram, exits: Record<string, number>, opcache: Opcache | null,
 *   draining: number, queue_wait_micros: number, recent: Recent, workers: BusyWorker[], cpu_micros: number,
 *   group: Group | null,
 * }} Pool
 * @typedef {{
 *   version: string, pid: number, phase: string, started: number, reloads: { succeeded: number, failed: number },
 *   failed_reload: { time: number } | null, old_master: number | null,
 *   dropped_log_lines: number, bucket_bounds_micros: number[], pools: Pool[],
 *   broken_pools: { name: string, serving: boolean }[], paths_hidden: boolean,
 * }} Overview
 */

/**
 * What the page makes of it. A figure that is not known is NaN.
 * @typedef {Record<"time" | "busy" | "queue" | "rate" | "errors" | "run" | "wait", number>} Point
 * @typedef {{ level: "ok" | "warning" | "critical", word: string, text: string }} Health
 * @typedef {{ pool: Pool, readings: Pool[], points: Point[], health: Health }} Track
 */

// Times are in seconds.
const POLL_INTERVAL = 2;
const HISTORY = 300;
const RATE_WINDOW = 6;
/** A queue stays on show this long, as the master's recent facts do, so that rows do not jump at every poll. */
const HEALTH_WINDOW = 30;
const FAILING_SHARE = 0.05;
/** One error in a quiet pool is a large share, and no alarm. */
const FAILING_REPLIES = 3;

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/**
 * The 95th percentile, in seconds, of what was counted between two readings. Beyond the last bound it is Infinity.
 * @param {Histogram} before @param {Histogram} after @param {number[]} bounds
 */
function percentile95(before, after, bounds) {
  const counts = after.buckets.map((count, index) => Math.max(0, count - before.buckets[index]));
  const [from, to] = occupiedPart(counts, after.sum_micros - before.sum_micros, bounds);
  let rank = 0.95 * sum(counts);
  for (const [index, count] of counts.entries()) {
    if (count > 0 && rank <= count) {
      if (index === bounds.length) return Infinity;
      const lower = bounds[index - 1] ?? 0;
      return (lower + (bounds[index] - lower) * (from + ((to - from) * rank) / count)) / 1e6;
    }
    rank -= count;
  }
  return NaN;
}

/**
 * The part of each bucket, from 0 to 1, over which its requests must be spread to add up to their total. Spread over
 * the whole, requests of 3.01 s would be taken for 3.95 s.
 * @param {number[]} counts @param {number} total @param {number[]} bounds
 */
function occupiedPart(counts, total, bounds) {
  if (counts[bounds.length] > 0) return [0, 1];
  const least = sum(bounds.map((_, index) => counts[index] * (bounds[index - 1] ?? 0)));
  const most = sum(bounds.map((bound, index) => counts[index] * bound));
  const middle = Math.min(1, Math.max(0, (total - least) / (most - least)));
  return [Math.max(0, 2 * middle - 1), Math.min(1, 2 * middle)];
}

/** @param {Pool} before @param {Pool} after */
function failedShare(before, after) {
  const replies = sum(Object.values(after.replies)) - sum(Object.values(before.replies));
  return replies > 0 ? (after.replies["5xx"] - before.replies["5xx"]) / replies : NaN;
}

/** Draining workers have been replaced, so they take up no place. @param {Pool} pool */
const placesTaken = (pool) => pool.busy - pool.draining;

/** @param {Pool[]} readings Those of the health window, oldest first. @returns {Health} */
function judge(readings) {
  const pool = readings[readings.length - 1];
  const { replies, failed_replies: failed, crashes, timeouts, memory_kills: kills } = pool.recent;
  const failing = failed >= FAILING_SHARE * replies && failed >= FAILING_REPLIES;
  const longestQueue = Math.max(pool.recent.longest_queue, ...readings.map(({ queue }) => queue));
  const waited = duration(pool.queue_wait_micros / 1e6);
  const held = pool.held_by ? `; held by ${pool.held_by === "cpu" ? "CPU" : pool.held_by}` : "";
  const full = readings.slice(-RATE_WINDOW / POLL_INTERVAL).every((it) => placesTaken(it) >= it.max_children);
  /** @type {[boolean, Health["level"], string, string][]} */
  const checks = [
    [pool.wedged !== null, "critical", "wedged", `Wedged: ${pool.wedged}`],
    [kills > 0, "critical", "out of memory", `Out of memory: ${counted(kills, "worker")} just killed`],
    [failing, "critical", "failing", `Failing: ${percent(failed / replies)} of replies are 5xx`],
    [crashes > 0, "critical", "crashing", `Crashing: ${counted(crashes, "worker")} just died`],
    [timeouts > 0, "warning", "timing out", `Timing out: ${counted(timeouts, "request")} just killed`],
    [pool.queue > 0, "warning", "queueing", `Queueing: ${amount(pool.queue)} waiting, for up to ${waited}${held}`],
    [longestQueue > 0, "warning", "queueing", `Queueing: ${amount(longestQueue)} just waited`],
    [full && pool.mode !== "auto", "warning", "full", "Full: every worker is busy"],
  ];
  const [, level, word, text] = checks.find(([holds]) => holds) ?? [true, "ok", "ok", ""];
  return { level, word, text };
}

/** @param {Track | undefined} track @param {Pool} pool @param {number[]} bounds @returns {Track} */
function record(track, pool, bounds) {
  // Counters start again with a pool or its master.
  const continuous = track && track.pool.started === pool.started && track.pool.requests <= pool.requests;
  const earlier = continuous ? track.readings : [];
  const base = earlier.find(({ taken }) => taken >= pool.taken - RATE_WINDOW) ?? earlier.at(-1) ?? pool;
  const wait = percentile95(base.waiting, pool.waiting, bounds);
  const point = {
    time: pool.taken,
    busy: placesTaken(pool),
    queue: pool.queue,
    rate: (pool.requests - base.requests) / (pool.taken - base.taken),
    errors: failedShare(base, pool),
    run: percentile95(base.running, pool.running, bounds),
    // A request is counted only when it ends, so those in the queue would show too late.
    wait: pool.queue > 0 ? Math.max(wait || 0, pool.queue_wait_micros / 1e6) : wait,
  };
  const readings = [...earlier.filter(({ taken }) => taken >= pool.taken - HEALTH_WINDOW), pool];
  const kept = (track?.points ?? []).filter(({ time }) => time >= pool.taken - HISTORY && time < pool.taken);
  return { pool, readings, points: [...kept, point], health: judge(readings) };
}
