// Polls the master, and draws the page.

/** @typedef {{ title: string, key: keyof Point, format(value: number): string, floor(pool: Pool): number }} Series */

/** In seconds. */
const POLL_TIMEOUT = 5;
const MAX_LISTED_REQUESTS = 100;
const LEVELS = ["critical", "warning", "ok"];

/** @type {Record<"busy" | "queue" | "rate" | "run" | "wait" | "errors", Series>} */
const SERIES = {
  busy: { title: "Busy workers", key: "busy", format: amount, floor: (pool) => pool.max_children },
  queue: { title: "Queue", key: "queue", format: amount, floor: () => 5 },
  rate: { title: "Requests/s", key: "rate", format: amount, floor: () => 1 },
  run: { title: "Run time p95", key: "run", format: duration, floor: () => 0.01 },
  wait: { title: "Wait, p95 or oldest", key: "wait", format: duration, floor: () => 0.01 },
  errors: { title: "5xx replies", key: "errors", format: percent, floor: () => FAILING_SHARE },
};
const ROW_SERIES = [SERIES.queue, SERIES.rate, SERIES.run];

// Drawing

/** @param {string} name */
function newRow(name) {
  const row = find(".row", instance("row"));
  setText(find("b", row), name);
  for (const spark of row.querySelectorAll(".spark")) spark.append(instance("plot"));
  row.addEventListener("click", () => choose(filter.value, name));
  return row;
}

/** @param {Track} track */
const rowOf = ({ pool }) => /** @type {HTMLElement} */ (poolRows.get(pool.name));

/** Charts widen as history builds up, so that a page just opened is not mostly blank. @param {Point[]} points */
const timeSpan = (points) => Math.max(30, points[points.length - 1].time - points[0].time);

/**
 * Fills a copy of the plot template, and returns the top of its scale.
 * @param {Element} plot @param {Track} track @param {Series} series
 */
function drawPlot(plot, { pool, points }, { key, format, floor }) {
  const latest = points[points.length - 1][key];
  const known = points.filter((point) => !Number.isNaN(point[key]));
  /** @param {Point} point */
  const height = (point) => (point[key] === Infinity ? lastBound : point[key]);
  const top = Math.max(floor(pool), ...known.map(height));
  const span = timeSpan(points);
  /** Stretches of known values, broken where the page could not poll. @type {string[][]} */
  const runs = [];
  let previous = -Infinity;
  for (const point of known) {
    if (point.time - previous > 2 * POLL_TIMEOUT) runs.push([]);
    previous = point.time;
    const [x, y] = [300 * (1 - (pool.taken - point.time) / span), 100 * (1 - height(point) / top)];
    runs[runs.length - 1].push(`${x.toFixed(1)},${y.toFixed(0)}`);
  }
  const figure = latest === Infinity ? `over ${format(lastBound)}` : format(latest);
  setText(find(".figure", plot), Number.isNaN(latest) ? "–" : figure);
  find(".line", plot).setAttribute("d", runs.map((run) => `M${run.join(" ")}h0`).join(""));
  find(".area", plot).setAttribute("d", runs.map((run) => `M${run.join(" ")}V100H${parseFloat(run[0])}`).join(""));
  return top;
}

/** @param {Track} track */
function drawRow(track) {
  const { pool, health } = track;
  const row = rowOf(track);
  row.dataset.level = health.level;
  setText(find("small", row), health.text || `${pool.kind}, ${pool.mode}`);
  setText(find(".workers .figure", row), `${placesTaken(pool)} / ${pool.max_children}`);
  setText(find(".workers .draining", row), pool.draining > 0 ? `+ ${pool.draining} draining` : "");
  find(".busy", row).style.width = `${(100 * placesTaken(pool)) / pool.max_children}%`;
  find(".idle", row).style.width = `${(100 * pool.idle) / pool.max_children}%`;
  row.querySelectorAll(".spark").forEach((spark, index) => drawPlot(spark, track, ROW_SERIES[index]));
}

/** @param {Group} group */
function groupFacts({ memory_bytes: memory, memory_limit_bytes: limit, ...group }) {
  return {
    "All memory": limit === null ? size(memory) : `${size(memory)} of ${size(limit)}`,
    "Killed for memory": amount(group.memory_kills),
    "Throttled for": duration(group.throttled_micros / 1e6),
  };
}

/** @param {Pool} pool */
function facts({ opcache, group, ...pool }) {
  const cacheSize = opcache ? opcache.used_bytes + opcache.free_bytes + opcache.wasted_bytes : 0;
  const shed = pool.shed_requests > 0 ? `, ${amount(pool.shed_requests)} shed` : "";
  return Object.entries({
    "Requests": `${amount(pool.requests)} (${amount(pool.slow_requests)} slow${shed})`,
    "Workers lost": `${amount(pool.exits.crash)} crashed, ${amount(pool.exits.timeout)} killed`,
    "Limit reached": counted(pool.max_children_reached, "time"),
    "Worker memory": size(pool.memory_bytes),
    "CPU time": duration(pool.cpu_micros / 1e6),
    "Opcache": opcache ? `${percent(1 - opcache.free_bytes / cacheSize || 0)} of ${size(cacheSize)}` : "–",
    "Opcache hits": opcache ? percent(opcache.hits / (opcache.hits + opcache.misses) || 0) : "–",
    ...(group && groupFacts(group)),
  });
}

/** @param {HTMLElement} row @param {BusyWorker} worker */
function drawRequest(row, { pid, state, draining, memory_bytes: memory, request }) {
  const texts = {
    ".pid": String(pid),
    ".time": duration(request.duration_micros / 1e6),
    ".memory": size(memory),
    ".method": request.method,
    ".path": request.path,
    ".script": request.script,
    ".state": [state === "finishing" && state, draining && "draining"].filter(Boolean).join(", "),
  };
  for (const [selector, text] of Object.entries(texts)) setText(find(selector, row), text);
}

/** A request that has ended stays while its text is selected, so that it can be copied. @param {Pool} pool */
function drawRequests({ workers }) {
  const oldestFirst = [...workers].sort((a, b) => b.request.duration_micros - a.request.duration_micros);
  const listed = new Map(oldestFirst.slice(0, MAX_LISTED_REQUESTS).map((it) => [`${it.pid} ${it.requests}`, it]));
  requestRows = new Map([...requestRows].filter(([key, row]) => listed.has(key) || holdsSelection(row)));
  for (const [key, row] of requestRows) {
    if (!listed.has(key)) setText(find(".state", row), "ended");
  }
  for (const [key, worker] of listed) {
    const row = requestRows.get(key) ?? find("tr", instance("request"));
    requestRows.set(key, row);
    drawRequest(row, worker);
  }
  arrange(find("tbody", detail), [...requestRows.values()]);
  find("table", detail).hidden = requestRows.size === 0;
  const notes = [
    workers.length > listed.size && `And ${workers.length - listed.size} newer ones.`,
    workers.length > 0 && pathsHidden && "To see their paths, open the link that fpm status prints.",
    workers.length === 0 && !oldMaster && "No request is running.",
    oldMaster && `The old master (pid ${oldMaster}) is still finishing its requests, which are not listed here.`,
  ];
  setText(find(".empty", detail), notes.filter(Boolean).join(" "));
}

/** @param {Track} track */
function drawDetail(track) {
  const { pool, health, points } = track;
  detail.dataset.level = health.level;
  setText(find("h2", detail), pool.name);
  const workers = `${placesTaken(pool) + pool.idle} of ${counted(pool.max_children, "worker")} started`;
  const draining = pool.draining > 0 && `${pool.draining} more draining`;
  setText(find(".setup", detail), [pool.kind, pool.mode, pool.listen, workers, draining].filter(Boolean).join(" · "));
  setText(find(".problem", detail), health.text);
  find(".problem", detail).hidden = !health.text;
  for (const { figure, series } of charts) {
    setText(find(".scale", figure), series.format(drawPlot(figure, track, series)));
    setText(find(".since", figure), `−${duration(timeSpan(points))}`);
  }
  const terms = find("dl", detail);
  const entries = facts(pool);
  [...terms.children].slice(entries.length).forEach((fact) => fact.remove());
  for (const [index, [term, value]] of entries.entries()) {
    const fact = terms.children[index] ?? terms.appendChild(find("div", instance("fact")));
    setText(find("dt", fact), term);
    setText(find("dd", fact), value);
  }
  drawRequests(pool);
}

/** Pools in trouble come first, and the first is shown in detail until one is picked, or text is selected there. */
function drawPools() {
  const wanted = filter.value.trim().toLowerCase();
  const shown = worstFirst().filter(({ pool }) => pool.name.toLowerCase().includes(wanted));
  const name = picked || (holdsSelection(detail) ? inDetail : "");
  const selected = shown.find(({ pool }) => pool.name === name) ?? shown.at(0);
  inDetail = selected?.pool.name ?? "";
  arrange(find("#list"), shown.map(rowOf));
  for (const track of shown) rowOf(track).ariaCurrent = String(track === selected);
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
  document.title = level === "ok" ? "fpm" : `⚠ ${visible(text)} · fpm`;
}

/** @param {Overview} report */
function drawVerdict({ phase, failed_reload: failedReload, broken_pools: broken, pools }) {
  const troubled = worstFirst().filter(({ health }) => health.level !== "ok");
  const named = troubled.slice(0, 3).map(({ pool, health }) => `${pool.name} is ${health.word}`);
  if (troubled.length > named.length) named.push(`${troubled.length - named.length} more in trouble`);
  if (broken.length === 1) named.push(`${broken[0].name} is broken; see fpm status`);
  if (broken.length > 1) named.push(`${broken[0].name} and ${broken.length - 1} more are broken; see fpm status`);
  if (failedReload) named.push(`A reload failed at ${clockTime(failedReload.time)}; see fpm status`);
  if (phase !== "serving") announce("warning", `fpm is ${phase}`);
  else if (named.length > 0) announce(troubled.at(0)?.health.level ?? "warning", named.join(" · "));
  else announce("ok", pools.length === 1 ? "The pool is healthy" : `All ${pools.length} pools are healthy`);
}

/** @param {Overview} report */
function drawSummary({ version, pid, started, reloads, dropped_log_lines: dropped, pools }) {
  const master = [
    `version ${version}`,
    `pid ${pid}`,
    `up ${duration(Math.max(0, (pools.at(0)?.taken ?? started) - started))}`,
    reloads.succeeded > 0 && counted(reloads.succeeded, "reload"),
    reloads.failed > 0 && counted(reloads.failed, "failed reload"),
    oldMaster && "old master draining",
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
/** @type {Map<string, HTMLElement>} */
let poolRows = new Map();
/** By pid and number of the request. @type {Map<string, HTMLElement>} */
let requestRows = new Map();
let picked = "";
let inDetail = "";
/** That of the histograms, in seconds. */
let lastBound = 0;
/** @type {Overview["old_master"]} */
let oldMaster = null;
let pathsHidden = false;
let lastAnswer = "";

const detail = find("#detail");
const filter = /** @type {HTMLInputElement} */ (find("#filter"));
const charts = Object.values(SERIES).map((series) => {
  const figure = find("figure", instance("chart"));
  setText(find("figcaption", figure), series.title);
  find("figcaption", figure).after(instance("plot"));
  return { figure, series };
});

/** @returns {Promise<Overview | undefined>} */
async function fetchReport() {
  try {
    const response = await fetch(`status.json${location.search}`, { signal: AbortSignal.timeout(POLL_TIMEOUT * 1000) });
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
  poolRows = new Map(report.pools.map(({ name }) => [name, poolRows.get(name) ?? newRow(name)]));
  [lastBound, oldMaster, pathsHidden] = [bounds[bounds.length - 1] / 1e6, report.old_master, report.paths_hidden];
  find("main").hidden = false;
  tracks.forEach(drawRow);
  drawVerdict(report);
  drawSummary(report);
  drawPools();
}

/** The address holds the choice, so that a refresh or a link keeps it. @param {string} words @param {string} pool */
function choose(words, pool) {
  picked = pool;
  drawPools();
  const choice = new URLSearchParams(Object.entries({ filter: words, pool }).filter(([, value]) => value));
  history.replaceState(null, "", `#${choice}`);
}

function recallChoice() {
  const choice = new URLSearchParams(location.hash.slice(1));
  [filter.value, picked] = [choice.get("filter") ?? "", choice.get("pool") ?? ""];
  drawPools();
}

find(".charts").append(...charts.map(({ figure }) => figure));
filter.addEventListener("input", () => choose(filter.value, picked));
addEventListener("hashchange", recallChoice);
recallChoice();
poll().then(() => find("[aria-current=true]")?.scrollIntoView({ block: "nearest" }));
