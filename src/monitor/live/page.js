// The live page. Text from the server is only ever set as text, never parsed as markup.

/**
 * What /status.json holds.
 * @typedef {{ buckets: number[] }} Histogram
 * @typedef {{ duration_micros: number, method: string, uri: string, script: string }} RunningRequest
 * @typedef {{ pid: number, state: string, draining: boolean, request: RunningRequest }} BusyWorker
 * @typedef {{ used_bytes: number, free_bytes: number, wasted_bytes: number, hits: number, misses: number }} Opcache
 * @typedef {{
 *   name: string, kind: string, mode: string, listen: string | null, wedged: string | null, started: number,
 *   taken: number, max_children: number, busy: number, idle: number, max_children_reached: number, queue: number,
 *   requests: number, slow_requests: number, memory_bytes: number, replies: Record<string, number>,
 *   waiting: Histogram, running: Histogram, exits: Record<string, number>, opcache: Opcache | null,
 *   workers: BusyWorker[],
 * }} Pool
 * @typedef {{
 *   version: string, pid: number, phase: string, started: number, reloads: { succeeded: number, failed: number },
 *   dropped_log_lines: number, bucket_bounds_micros: number[], pools: Pool[],
 * }} Report
 */

/**
 * What the page makes of it. A figure that is not known is NaN.
 * @typedef {Record<"time" | "busy" | "queue" | "rate" | "errors" | "run" | "wait", number>} Point
 * @typedef {{ title: string, key: keyof Point, format(value: number): string, floor(pool: Pool): number }} Series
 * @typedef {{ level: "ok" | "warning" | "critical", word: string, text: string }} Health
 * @typedef {{ pool: Pool, recent: Pool[], points: Point[], health: Health, row: HTMLElement }} Track
 */

// Times are in seconds.
const POLL_INTERVAL = 2;
const POLL_TIMEOUT = 5;
const HISTORY = 300;
const RATE_WINDOW = 6;
/** A problem stays on show this long, so that a brief one is seen and rows do not jump at every poll. */
const HEALTH_WINDOW = 30;
const FAILING_SHARE = 0.05;
/** One error in a quiet pool is a large share, and no alarm. */
const FAILING_REPLIES = 3;
const MAX_LISTED_REQUESTS = 100;
const LEVELS = ["critical", "warning", "ok"];

// Numbers as text

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} value */
const amount = (value) => (value < 1000 ? String(Number(value.toFixed(value < 10 ? 1 : 0))) : compact.format(value));

/** @param {number} share */
const percent = (share) => `${amount(100 * share)}%`;

/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
const size = (bytes) => (bytes < 1e9 ? `${amount(bytes / 2 ** 20)} MiB` : `${amount(bytes / 2 ** 30)} GiB`);

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 1) return `${threeDigits.format(Number((seconds * 1000).toFixed(2)))} ms`;
  if (seconds < 60) return `${amount(seconds)} s`;
  if (seconds < 2 * 3600) return `${amount(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${amount(seconds / 3600)} h` : `${amount(seconds / 86400)} days`;
}

/** @type {Record<"busy" | "queue" | "rate" | "run" | "wait" | "errors", Series>} */
const SERIES = {
  busy: { title: "Busy workers", key: "busy", format: amount, floor: (pool) => pool.max_children },
  queue: { title: "Queue", key: "queue", format: amount, floor: () => 5 },
  rate: { title: "Requests/s", key: "rate", format: amount, floor: () => 1 },
  run: { title: "Run time p95", key: "run", format: duration, floor: () => 0.01 },
  wait: { title: "Wait time p95", key: "wait", format: duration, floor: () => 0.01 },
  errors: { title: "5xx replies", key: "errors", format: percent, floor: () => FAILING_SHARE },
};
const ROW_SERIES = [SERIES.queue, SERIES.rate, SERIES.run];

// From counters to history

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/**
 * The 95th percentile, in seconds, of what was counted between two readings. Like Prometheus, this spreads a bucket's
 * requests evenly over it and reports the last bound for those beyond it.
 * @param {Histogram} before @param {Histogram} after @param {number[]} bounds
 */
function percentile95(before, after, bounds) {
  const counts = after.buckets.map((count, index) => Math.max(0, count - before.buckets[index]));
  let rank = 0.95 * sum(counts);
  for (const [index, count] of counts.entries()) {
    if (count > 0 && rank <= count) {
      const lower = bounds[index - 1] ?? 0;
      return (lower + (((bounds[index] ?? lower) - lower) * rank) / count) / 1e6;
    }
    rank -= count;
  }
  return NaN;
}

/** @param {Pool} before @param {Pool} after */
function failedShare(before, after) {
  const replies = sum(Object.values(after.replies)) - sum(Object.values(before.replies));
  return replies > 0 ? (after.replies["5xx"] - before.replies["5xx"]) / replies : NaN;
}

/** @param {Pool[]} recent The readings of the health window, oldest first. @returns {Health} */
function judge(recent) {
  const [first, pool] = [recent[0], recent[recent.length - 1]];
  const failed = failedShare(first, pool);
  const failing = failed >= FAILING_SHARE && pool.replies["5xx"] - first.replies["5xx"] >= FAILING_REPLIES;
  const crashes = pool.exits.crash - first.exits.crash;
  const timeouts = pool.exits.timeout - first.exits.timeout;
  const longestQueue = Math.max(...recent.map(({ queue }) => queue));
  const full = recent.slice(-RATE_WINDOW / POLL_INTERVAL).every(({ busy, max_children }) => busy >= max_children);
  /** @type {[boolean, Health["level"], string, string][]} */
  const checks = [
    [pool.wedged !== null, "critical", "wedged", `Wedged: ${pool.wedged}`],
    [failing, "critical", "failing", `Failing: ${percent(failed)} of replies are 5xx`],
    [crashes > 0, "critical", "crashing", `Crashing: ${counted(crashes, "worker")} just died`],
    [timeouts > 0, "warning", "timing out", `Timing out: ${counted(timeouts, "request")} just killed`],
    [pool.queue > 0, "warning", "queueing", `Queueing: ${amount(pool.queue)} waiting`],
    [longestQueue > 0, "warning", "queueing", `Queueing: ${amount(longestQueue)} just waited`],
    [full, "warning", "full", "Full: every worker is busy"],
  ];
  const [, level, word, text] = checks.find(([holds]) => holds) ?? [true, "ok", "ok", ""];
  return { level, word, text };
}

/** @param {Track | undefined} track @param {Pool} pool @param {number[]} bounds @returns {Track} */
function record(track, pool, bounds) {
  // Counters start again with a pool or its master.
  const continuous = track && track.pool.started === pool.started && track.pool.requests <= pool.requests;
  const earlier = continuous ? track.recent : [];
  const base = earlier.find(({ taken }) => taken >= pool.taken - RATE_WINDOW) ?? earlier.at(-1) ?? pool;
  const point = {
    time: pool.taken,
    busy: pool.busy,
    queue: pool.queue,
    rate: (pool.requests - base.requests) / (pool.taken - base.taken),
    errors: failedShare(base, pool),
    run: percentile95(base.running, pool.running, bounds),
    wait: percentile95(base.waiting, pool.waiting, bounds),
  };
  const recent = [...earlier.filter(({ taken }) => taken >= pool.taken - HEALTH_WINDOW), pool];
  const kept = (track?.points ?? []).filter(({ time }) => time >= pool.taken - HISTORY && time < pool.taken);
  return { pool, recent, points: [...kept, point], health: judge(recent), row: track?.row ?? newRow(pool.name) };
}

// Drawing

/** @param {string} selector @param {ParentNode} within */
const find = (selector, within = document) => /** @type {HTMLElement} */ (within.querySelector(selector));

/** @param {string} id */
const instance = (id) => document.importNode(/** @type {HTMLTemplateElement} */ (find(`#${id}`)).content, true);

/** @param {string} tag @param {(string | Node)[]} content */
function element(tag, ...content) {
  const made = document.createElement(tag);
  made.append(...content);
  return made;
}

/**
 * Leaves equal text alone, which keeps a selection and spares screen readers.
 * @param {Element} node @param {string} text
 */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @param {string} name */
function newRow(name) {
  const row = find(".row", instance("row"));
  setText(find("b", row), name);
  for (const spark of row.querySelectorAll(".spark")) spark.append(instance("plot"));
  row.addEventListener("click", () => {
    picked = name;
    drawPools();
  });
  return row;
}

/** Charts widen as history builds up, so that a page just opened is not mostly blank. @param {Point[]} points */
const timeSpan = (points) => Math.max(30, points[points.length - 1].time - points[0].time);

/**
 * Fills a copy of the plot template, and returns the top of its scale.
 * @param {Element} plot @param {Track} track @param {Series} series
 */
function drawPlot(plot, { pool, points }, { key, format, floor }) {
  const latest = points[points.length - 1][key];
  const top = Math.max(floor(pool), ...points.map((point) => point[key]).filter(Number.isFinite));
  const span = timeSpan(points);
  /** Stretches of known values, broken where the page could not poll. @type {string[][]} */
  const runs = [];
  let previous = -Infinity;
  for (const point of points.filter((point) => Number.isFinite(point[key]))) {
    if (point.time - previous > 2 * POLL_TIMEOUT) runs.push([]);
    previous = point.time;
    const [x, y] = [300 * (1 - (pool.taken - point.time) / span), 100 * (1 - point[key] / top)];
    runs[runs.length - 1].push(`${x.toFixed(1)},${y.toFixed(0)}`);
  }
  setText(find(".figure", plot), Number.isFinite(latest) ? format(latest) : "–");
  find(".line", plot).setAttribute("d", runs.map((run) => `M${run.join(" ")}h0`).join(""));
  find(".area", plot).setAttribute("d", runs.map((run) => `M${run.join(" ")}V100H${parseFloat(run[0])}`).join(""));
  return top;
}

/** @param {Track} track */
function drawRow(track) {
  const { pool, health, row } = track;
  row.dataset.level = health.level;
  row.title = `${pool.name}\n${health.text}`.trim();
  setText(find("small", row), health.text || `${pool.kind}, ${pool.mode}`);
  setText(find(".workers .figure", row), `${pool.busy} / ${pool.max_children}`);
  find(".busy", row).style.width = `${(100 * pool.busy) / pool.max_children}%`;
  find(".idle", row).style.width = `${(100 * pool.idle) / pool.max_children}%`;
  row.querySelectorAll(".spark").forEach((spark, index) => drawPlot(spark, track, ROW_SERIES[index]));
}

/** @param {Pool} pool */
function facts({ opcache, ...pool }) {
  const cacheSize = opcache ? opcache.used_bytes + opcache.free_bytes + opcache.wasted_bytes : 0;
  return Object.entries({
    "Requests": `${amount(pool.requests)} (${amount(pool.slow_requests)} slow)`,
    "Workers lost": `${amount(pool.exits.crash)} crashed, ${amount(pool.exits.timeout)} killed`,
    "Limit reached": counted(pool.max_children_reached, "time"),
    "Worker memory": size(pool.memory_bytes),
    "Opcache": opcache ? `${percent(1 - opcache.free_bytes / cacheSize || 0)} of ${size(cacheSize)}` : "–",
    "Opcache hits": opcache ? percent(opcache.hits / (opcache.hits + opcache.misses) || 0) : "–",
  });
}

/** @param {BusyWorker} worker */
function requestRow({ pid, state, draining, request }) {
  const notes = [request.script, state === "finishing" && state, draining && "draining"].filter(Boolean);
  return element(
    "tr",
    element("td", String(pid)),
    element("td", duration(request.duration_micros / 1e6)),
    element("td", `${request.method} ${request.uri}`, element("small", notes.join(" · "))),
  );
}

/** @param {Track} track */
function drawDetail(track) {
  const { pool, health, points } = track;
  detail.dataset.level = health.level;
  setText(find("h2", detail), pool.name);
  const workers = `${pool.busy + pool.idle} of ${counted(pool.max_children, "worker")} started`;
  setText(find(".setup", detail), [pool.kind, pool.mode, pool.listen, workers].filter(Boolean).join(" · "));
  setText(find(".problem", detail), health.text);
  find(".problem", detail).hidden = !health.text;
  for (const { figure, series } of charts) {
    setText(find(".scale", figure), series.format(drawPlot(figure, track, series)));
    setText(find(".since", figure), `−${duration(timeSpan(points))}`);
  }
  const terms = facts(pool).map(([term, value]) => element("div", element("dt", term), element("dd", value)));
  find("dl", detail).replaceChildren(...terms);

  const oldestFirst = [...pool.workers].sort((a, b) => b.request.duration_micros - a.request.duration_micros);
  const unlisted = oldestFirst.length - MAX_LISTED_REQUESTS;
  find("tbody", detail).replaceChildren(...oldestFirst.slice(0, MAX_LISTED_REQUESTS).map(requestRow));
  find("table", detail).hidden = oldestFirst.length === 0;
  const note = unlisted > 0 ? `And ${unlisted} newer ones.` : "";
  setText(find(".empty", detail), oldestFirst.length === 0 ? "No request is running." : note);
}

/** Pools in trouble come first, and the first is shown in detail until another is picked. */
function drawPools() {
  const wanted = filter.value.trim().toLowerCase();
  const shown = worstFirst().filter(({ pool }) => pool.name.toLowerCase().includes(wanted));
  const selected = shown.find(({ pool }) => pool.name === picked) ?? shown.at(0);
  const list = find("#list");
  if (shown.length !== list.children.length || shown.some(({ row }, index) => row !== list.children[index])) {
    const focused = document.activeElement;
    list.replaceChildren(...shown.map(({ row }) => row));
    if (focused instanceof HTMLButtonElement) focused.focus({ preventScroll: true });
  }
  for (const track of shown) track.row.ariaCurrent = String(track === selected);
  find("#no-match").hidden = shown.length > 0;
  detail.hidden = !selected;
  if (selected) drawDetail(selected);
}

function worstFirst() {
  return [...tracks.values()].sort((a, b) => LEVELS.indexOf(a.health.level) - LEVELS.indexOf(b.health.level));
}

/** @param {Health["level"]} level @param {string} text */
function announce(level, text) {
  find("#verdict").dataset.level = level;
  setText(find("#verdict"), text);
  document.title = level === "ok" ? "fpm" : `⚠ ${text} · fpm`;
}

/** @param {Report} report */
function drawSummary({ version, pid, phase, started, reloads, dropped_log_lines: dropped, pools }) {
  const troubled = worstFirst().filter(({ health }) => health.level !== "ok");
  const named = troubled.slice(0, 3).map(({ pool, health }) => `${pool.name} is ${health.word}`);
  if (troubled.length > named.length) named.push(`${troubled.length - named.length} more in trouble`);
  if (phase !== "serving") announce("warning", `fpm is ${phase}`);
  else if (troubled.length > 0) announce(troubled[0].health.level, named.join(" · "));
  else announce("ok", pools.length === 1 ? "The pool is healthy" : `All ${pools.length} pools are healthy`);

  const master = [
    `version ${version}`,
    `pid ${pid}`,
    `up ${duration(Math.max(0, (pools.at(0)?.taken ?? started) - started))}`,
    reloads.succeeded > 0 && counted(reloads.succeeded, "reload"),
    reloads.failed > 0 && counted(reloads.failed, "failed reload"),
    dropped > 0 && counted(dropped, "dropped log line"),
  ];
  setText(find("#master"), master.filter(Boolean).join(" · "));
  const totals = [
    counted(pools.length, "pool"),
    `${amount(sum([...tracks.values()].map(({ points }) => points.at(-1)?.rate || 0)))} requests/s`,
    `${sum(pools.map(({ busy }) => busy))} busy`,
    size(sum(pools.map((pool) => pool.memory_bytes))),
  ];
  setText(find("#totals"), totals.join(" · "));
}

// Polling

/** @type {Map<string, Track>} */
let tracks = new Map();
let picked = "";
let lastAnswer = "";

const detail = find("#detail");
const filter = /** @type {HTMLInputElement} */ (find("#filter"));
const charts = Object.values(SERIES).map((series) => {
  const figure = find("figure", instance("chart"));
  setText(find("figcaption", figure), series.title);
  find("figcaption", figure).after(instance("plot"));
  return { figure, series };
});

/** @returns {Promise<Report | undefined>} */
async function fetchReport() {
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(POLL_TIMEOUT * 1000) });
    return response.ok ? await response.json() : undefined;
  } catch {
    return undefined;
  }
}

async function poll() {
  const report = await fetchReport();
  setTimeout(poll, POLL_INTERVAL * 1000);
  find("main").classList.toggle("stale", !report);
  if (!report) {
    announce("critical", lastAnswer ? `fpm has not answered since ${lastAnswer}` : "fpm does not answer");
    return;
  }
  lastAnswer = new Date().toLocaleTimeString();
  const bounds = report.bucket_bounds_micros;
  tracks = new Map(report.pools.map((pool) => [pool.name, record(tracks.get(pool.name), pool, bounds)]));
  find("main").hidden = false;
  tracks.forEach(drawRow);
  drawSummary(report);
  drawPools();
}

find(".charts").append(...charts.map(({ figure }) => figure));
filter.addEventListener("input", drawPools);
poll();
