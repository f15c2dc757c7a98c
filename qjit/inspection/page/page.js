// The page: a stage's IR, beside the source that it came from and the buffers that it allocates.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

const ROWS_PER_CHUNK = 100; // laid out and highlighted only once they come into view
const CONTEXT = 3; // unchanged rows that are kept around a change

const state = {
  stage: 0,
  diff: false,
  line: null, // the selected source line, as an index into data.lines
  selection: null, // or else {label, rows, value}: a buffer's events, or a value's uses
  rows: [], // the element of each row of the stage
  shown: [], // {node, stage, row, change} for every row on the page, removed ones too
  matches: [],
  cursor: -1,
};

// Formatting

const current = () => data.stages[state.stage];
const languageOf = (stage) => (stage.file.endsWith(".ll") ? "llvm" : "mlir");
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const baseName = (file) => file.split(/[\\/]/).pop();
const lineName = (line) => `${baseName(data.lines[line][0])}:${data.lines[line][1]}`;

function duration(seconds) {
  return seconds >= 1 ? `${seconds.toFixed(2)} s` : `${(1e3 * seconds).toFixed(1)} ms`;
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// The stage before, if it is in the same language.
function predecessor(index) {
  const before = data.stages[index - 1];
  return before && languageOf(before) === languageOf(data.stages[index]) ? before : null;
}

function button(className, onClick, ...children) {
  const node = element("button", className, ...children);
  node.addEventListener("click", (event) => {
    event.stopPropagation();
    onClick();
  });
  return node;
}

// Stages

function drawStages() {
  const total = data.stages.reduce((sum, stage) => sum + stage.seconds, 0);
  document.title = `${data.title} · qjit`;
  byId("title").textContent = data.title;
  byId("total").textContent = `${data.error ? "stopped after" : "compiled in"} ${duration(total)}`;
  byId("error").textContent = data.error;
  byId("error").hidden = !data.error;
  data.stages.forEach((stage, index) => {
    const growth = stage.size - (predecessor(index) ?? stage).size;
    const bar = element("span", "bar");
    bar.style.width = `${(100 * stage.seconds) / total}%`;
    const unit = languageOf(stage) === "llvm" ? "line" : "op";
    const parts = [
      element("span", "name", stage.name),
      element("span", "time", duration(stage.seconds)),
      element("span", "size", count(stage.size, unit)),
      element("span", "growth", growth ? `${growth > 0 ? "+" : "−"}${Math.abs(growth)}` : ""),
      element("span", "track", bar),
    ];
    byId("stages").append(button("stage", () => open(index, state.diff), ...parts));
  });
}

// The address holds the view, so that it can be shared and the back button works.
function open(index, diff) {
  if (!data.stages[index]) return;
  history.pushState(null, "", `#${data.stages[index].name}${diff ? "/changes" : ""}`);
  followAddress();
}

function followAddress() {
  const [name, view] = location.hash.slice(1).split("/");
  const index = Math.max(data.stages.findIndex((stage) => stage.name === name), 0);
  if (index !== state.stage) state.selection = null;
  Object.assign(state, { stage: index, diff: view === "changes" });
  [...byId("stages").children].forEach((node, k) => node.setAttribute("aria-current", k === index));
  byId("stage-name").textContent = current().name;
  byId("purpose").textContent = current().purpose;
  byId("file").textContent = byId("file").href = current().file;
  byId("show-ir").setAttribute("aria-pressed", !state.diff);
  byId("show-diff").setAttribute("aria-pressed", state.diff);
  drawCode();
  drawSourceCounts();
  drawBuffers();
  markMatches();
  if (state.line !== null || state.selection) step(1);
}

// IR

const painter = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && paint(entry.target)),
  { root: byId("code"), rootMargin: "400px" },
);

function paint(chunk) {
  painter.unobserve(chunk);
  for (const node of chunk.querySelectorAll(".row")) {
    node.replaceChildren(...highlighted(node.textContent, languageOf(current())));
  }
  markValue(chunk);
}

function rowFor({ change, row }) {
  const stage = change === "removed" ? predecessor(state.stage) : current();
  const node = element("div", `row ${change}`, stage.rows[row]);
  const line = stage.origins[row];
  node.dataset.number = change === "removed" ? "" : row + 1;
  if (line !== undefined) node.dataset.line = line;
  if (line !== undefined && line !== stage.origins[row - 1]) {
    node.dataset.origin = data.lines[line][1];
  }
  if (change !== "removed") state.rows[row] = node;
  state.shown.push({ node, line, change });
  return node;
}

function chunks(nodes) {
  const found = [];
  for (let start = 0; start < nodes.length; start += ROWS_PER_CHUNK) {
    const chunk = element("div", "chunk", ...nodes.slice(start, start + ROWS_PER_CHUNK));
    chunk.style.setProperty("--rows", chunk.children.length);
    painter.observe(chunk);
    found.push(chunk);
  }
  return found;
}

// The rows, with long unchanged stretches folded away.
function folded(edits, nodes) {
  const parts = [];
  let done = 0;
  for (let start = 0, stop; start < edits.length; start = stop + 1) {
    for (stop = start; stop < edits.length && !edits[stop].change; ) stop++;
    const first = start && start + CONTEXT;
    const last = stop < edits.length ? stop - CONTEXT : stop;
    if (last - first < CONTEXT) continue;
    const summary = element("summary", "", count(last - first, "unchanged line"));
    parts.push(...chunks(nodes.slice(done, first)));
    parts.push(element("details", "", summary, ...chunks(nodes.slice(first, last))));
    done = last;
  }
  return [...parts, ...chunks(nodes.slice(done))];
}

function drawCode() {
  const stage = current();
  const before = state.diff && predecessor(state.stage);
  const edits = before
    ? (stage.edits ??= difference(before.rows, stage.rows))
    : stage.rows.map((_, row) => ({ change: "", row }));
  painter.disconnect();
  Object.assign(state, { rows: [], shown: [] });
  const nodes = edits.map(rowFor);
  byId("code").replaceChildren(...(before ? folded(edits, nodes) : chunks(nodes)));
  byId("code").scrollTo(0, 0);
}

// The rows of this function that name a value, or of the module that name a function.
function uses(name, row) {
  const rows = current().rows;
  const starts = (k) => /^\s*(?:func\.func|define) /.test(rows[k]);
  let [first, last] = name.startsWith("%") ? [row, row + 1] : [0, rows.length];
  while (first > 0 && !starts(first)) first--;
  while (last < rows.length && !starts(last)) last++;
  const mentions = (k) => rows[k].match(/[%@^][\w.]+/g)?.includes(name);
  return Array.from({ length: last - first }, (_, k) => first + k).filter(mentions);
}

function onCodeClick({ target }) {
  const node = target.closest(".row");
  if (!node || String(getSelection())) return;
  const row = node.dataset.number - 1;
  if (row >= 0 && target !== node && /^[%@]/.test(target.textContent)) {
    const value = target.textContent;
    select(null, { label: value, rows: uses(value, row), value });
  } else {
    select(node.dataset.line === undefined ? null : +node.dataset.line, null);
  }
  moveCursor(node);
}

// Source

const sourceRows = []; // by index into data.lines

function drawSource() {
  const indices = new Map(data.lines.map(([file, number], line) => [`${number}:${file}`, line]));
  for (const { file, lines } of data.sources) {
    const heading = element("h3", "", baseName(file));
    heading.title = file;
    byId("source").append(heading);
    lines.forEach(([number, text], k) => {
      const line = indices.get(`${number}:${file}`);
      const parts = text ? highlighted(text, "python") : [line === undefined ? "" : "(no source)"];
      const choose = () => (select(state.line === line ? null : line, null), step(1));
      const node =
        line === undefined ? element("div", "row", ...parts) : button("row", choose, ...parts);
      node.dataset.number = number;
      node.classList.toggle("after-gap", k > 0 && lines[k - 1][0] < number - 1);
      if (line !== undefined) sourceRows[line] = node;
      byId("source").append(node);
    });
  }
  if (!data.sources.length) byId("source").append(element("p", "note", "No op has a source line."));
}

function drawSourceCounts() {
  const counts = data.lines.map(() => 0);
  for (const line of Object.values(current().origins)) counts[line]++;
  sourceRows.forEach((node, line) => (node.dataset.origin = counts[line] || ""));
}

function hoverSource(line) {
  sourceRows.forEach((node, k) => node.classList.toggle("hovered", k === line));
}

// Buffers

const isTaped = (buffer) => buffer.events.some(([what]) => what.includes("tape"));

function bufferCard(buffer) {
  const rows = buffer.events.map(([, row]) => row);
  const visit = (row) => {
    select(null, { label: `${buffer.name} in @${buffer.function}`, rows, value: buffer.name, card });
    moveCursor(state.rows[row]);
  };
  const events = buffer.events.map(([what, row]) => {
    const kind = what.startsWith("freed") ? "free" : what.includes("tape") ? "taped" : "made";
    return button(`event ${kind}`, () => visit(row), `${what} `, element("b", "", `${row + 1}`));
  });
  const line = current().origins[rows[0]];
  const facts = [buffer.bytes !== null && size(buffer.bytes), line !== undefined && lineName(line)];
  const card = element(
    "div",
    "buffer",
    element("code", "", ...highlighted(`${buffer.name} : ${buffer.type}`, "mlir")),
    element("span", "facts", facts.filter(Boolean).join(" · ")),
    element("div", "events", ...events),
  );
  card.addEventListener("click", () => visit(rows[0]));
  return card;
}

function drawBuffers() {
  const buffers = current().buffers.filter((b) => !byId("only-taped").checked || isTaped(b));
  const list = document.createDocumentFragment();
  buffers.forEach((buffer, k) => {
    if (buffer.function !== buffers[k - 1]?.function) {
      list.append(element("h3", "", `@${buffer.function}`));
    }
    list.append(bufferCard(buffer));
  });
  if (!buffers.length) {
    const where = "Buffers are in the stages from bufferize to dedupe-frees.";
    list.append(element("p", "note", `None here. ${current().buffers.length ? "" : where}`));
  }
  byId("buffers").replaceChildren(list);
  byId("buffer-count").textContent = buffers.length || "";
  byId("memory").classList.toggle("empty", !current().buffers.length);
}

// Selection

function select(line, selection) {
  Object.assign(state, { line, selection });
  markMatches();
}

function markValue(within) {
  for (const node of within.querySelectorAll(".selected > span")) {
    node.classList.toggle("chosen", node.textContent === state.selection?.value);
  }
}

// What is selected, in words, and the rows to step through.
function describeMatches() {
  if (state.selection) {
    const rows = [...new Set(state.selection.rows)].sort((a, b) => a - b);
    return [`${state.selection.label}: ${count(rows.length, "line")}`, rows.map((r) => state.rows[r])];
  }
  if (state.line !== null) {
    const nodes = state.shown.filter(({ line }) => line === state.line).map(({ node }) => node);
    return [`${lineName(state.line)}: ${count(nodes.length, "line")}`, nodes];
  }
  const before = predecessor(state.stage);
  const ops = languageOf(current()) === "mlir" ? "an op for its source line, or " : "";
  if (!state.diff) return [`Click ${ops}a value for its uses.`, []];
  if (!before) return ["This is the first stage in its language, so all of it is new.", []];
  const total = (kind) => state.shown.filter(({ change }) => change === kind).length;
  const starts = state.shown.filter(({ change }, k) => change && !state.shown[k - 1]?.change);
  const words = `${count(total("added"), "line")} added and ${total("removed")} removed`;
  return [`${starts.length ? words : "No change"} since ${before.name}`, starts.map((s) => s.node)];
}

function markMatches() {
  for (const node of document.querySelectorAll(".selected, .chosen, .cursor")) {
    node.classList.remove("selected", "chosen", "cursor");
  }
  [byId("summary").textContent, state.matches] = describeMatches();
  state.cursor = -1;
  byId("steps").hidden = !state.matches.length;
  if (state.line === null && !state.selection) return;
  for (const node of state.matches) node.classList.add("selected");
  (sourceRows[state.line] ?? state.selection.card)?.classList.add("selected");
  sourceRows[state.line]?.scrollIntoView({ block: "nearest" });
  markValue(byId("code"));
}

function moveCursor(node) {
  document.querySelector(".cursor")?.classList.remove("cursor");
  state.cursor = state.matches.indexOf(node);
  node.classList.add("cursor");
  node.closest("details")?.setAttribute("open", "");
  const [box, view] = [node, byId("code")].map((x) => x.getBoundingClientRect());
  if (box.top < view.top || box.bottom > view.bottom) {
    byId("code").scrollTop += box.top - view.top - view.height / 3;
  }
  hoverSource(+node.dataset.line);
}

function step(by) {
  const total = state.matches.length;
  if (total) moveCursor(state.matches[(Math.max(state.cursor + by, -1) + total) % total]);
}

// Events

const KEYS = {
  "[": () => open(state.stage - 1, state.diff),
  "]": () => open(state.stage + 1, state.diff),
  d: () => open(state.stage, !state.diff),
  n: () => step(1),
  p: () => step(-1),
  Escape: () => select(null, null),
};

addEventListener("keydown", (event) => event.ctrlKey || event.metaKey || KEYS[event.key]?.());
addEventListener("popstate", followAddress);
byId("show-ir").addEventListener("click", () => open(state.stage, false));
byId("show-diff").addEventListener("click", () => open(state.stage, true));
byId("previous").addEventListener("click", KEYS.p);
byId("next").addEventListener("click", KEYS.n);
byId("only-taped").addEventListener("change", drawBuffers);
byId("code").addEventListener("click", onCodeClick);
byId("code").addEventListener("mouseover", ({ target }) => {
  hoverSource(+target.closest(".row")?.dataset.line);
});

drawStages();
drawSource();
followAddress();
