// The address is the only state: `#SECTION?FILTERS`. Controls write it, and render() reads it.

const PAGE_SIZE = 24;
const KINDS = ["broken", "unscored", "fixed", "wrong", "right", "not counted"];
const SORTS = { subset: "Subsets", tag: "Tags", word: "Words that differ" };
const form = byId("filters");
const dialog = document.querySelector("dialog");
const count = new Intl.NumberFormat("en").format;
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

async function unpack(packed) {
  if (typeof packed !== "string") return packed;
  const text = atob(packed);
  const bytes = new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const data = await unpack(JSON.parse(byId("data").textContent));
const rows = [];
for (const number of data.columns[0]?.keys() ?? []) {
  const [benchmark, subset, id, captions, images, labels, shape] = data.columns.map((column) => column[number]);
  const path = `${benchmark}/${subset}/${id}`;
  // The other captions of a retrieval row are not about its image.
  const own = captions.length > MOST_CAPTIONS ? captions.slice(0, data.shapes[shape].trueCaptions) : captions;
  const text = [...own, ...labels].join("\n").toLowerCase();
  const row = { number, benchmark, subset, id, path, text, captions, images, labels, shape: data.shapes[shape] };
  addTraits(row);
  // The rest of the page stays usable while a large run is indexed.
  if (rows.push(row) % 10000 === 0) await new Promise((resume) => setTimeout(resume));
}

// What each of a listing's cases was before: in the baseline, or in another condition.
function earlier(listing, other) {
  if (!other) return { right: listing.was ?? [], margins: listing.before ?? [], isOneScale: true };
  const same = other.listings.find((l) => l.metrics[0] === listing.metrics[0] && l.isCounted === listing.isCounted);
  const key = (numbers) => (numbers.length === 1 ? numbers[0] : numbers.toSorted().join());
  const placeOf = new Map(same?.cases.map((numbers, place) => [key(numbers), place]));
  const places = listing.cases.map((numbers) => placeOf.get(key(numbers)));
  const margins = places.map((place) => same?.margins[place] ?? null);
  const right = places.map((place, own) => (margins[own] === null ? undefined : same.right[place]));
  return { right, margins, isOneScale: same?.scorer === listing.scorer };
}

const computed = new Map();

// A condition's cases by listing, and all of them ranked: by kind, and then the largest fall first.
function casesOf(model, against) {
  const [condition, other] = [data.conditions[model], data.conditions[against]];
  if (computed.has(`${model} ${against}`)) return computed.get(`${model} ${against}`);
  const cases = new Map();
  for (const listing of condition?.listings ?? []) {
    const then = earlier(listing, other);
    const own = listing.cases.map((numbers, place) => {
      const [right, margin, before] = [listing.right[place], listing.margins[place], then.margins[place] ?? null];
      const hasFlipped = (then.right[place] ?? right) !== right;
      const outcome = hasFlipped ? (right ? "fixed" : "broken") : right ? "right" : "wrong";
      const kind = margin === null ? "unscored" : listing.isCounted ? outcome : "not counted";
      const hasFall = then.isOneScale && before !== null;
      const order = (margin - (hasFall ? before : 0)) * (kind === "fixed" ? -1 : 1);
      const number = numbers.length === 1 ? numbers[0] : undefined; // Filters spare a look into the list.
      return { condition, other, listing, numbers, number, kind, right, margin, before, hasFall, order, rank: KINDS.indexOf(kind) };
    });
    cases.set(listing, own);
  }
  const ranked = [...cases.values()].flat().sort((a, b) => a.rank - b.rank || a.order - b.order);
  ranked.forEach((item, rank) => (item.rank = rank));
  computed.set(`${model} ${against}`, { cases, ranked });
  return { cases, ranked };
}

const addressed = () => Object.fromEntries(new URLSearchParams(location.hash.replace(/^[^?]*/, "")));

// The address, with the default in place of whatever it lacks or gets wrong.
function readState() {
  const { q = "", having = "", open = "", ...asked } = addressed();
  const among = (name, values, fallback = "") => (values.includes(asked[name]) ? asked[name] : fallback);
  const numbers = Object.keys(data.conditions);
  const model = among("model", numbers, String(data.first));
  const listings = data.conditions[model]?.listings ?? [];
  const hasBaseline = listings.some((listing) => listing.was);
  const others = numbers.filter((number) => number !== model);
  const against = among("against", ["baseline", ...others], hasBaseline || model === "0" ? "baseline" : "0");
  const metrics = [...new Set(listings.flatMap((listing) => listing.metrics))].sort();
  const [metric, outcome, page] = [among("metric", metrics), among("outcome", KINDS), Math.max(1, parseInt(asked.page) || 1)];
  const reference = among("reference", [...(byId("reference") ?? [])].map((option) => option.value), "0");
  return { model, against, metric, outcome, q, having, open, page, reference, hasBaseline, others, metrics };
}

function addressOf(changes, section = location.hash.slice(1).split("?")[0]) {
  const filters = Object.entries({ ...addressed(), open: "", ...changes }).filter(([, value]) => value);
  return `#${section}${filters.length ? "?" : ""}${new URLSearchParams(filters)}`;
}

function go(address, step = "pushState", state = {}) {
  history[step](state, "", address);
  render();
}

const filter = (changes, step) => go(addressOf({ page: "", ...changes }, "examples"), step);

// Opening the dialog is a step of the history, so Back closes it and a link shares it.
const openDialog = (open, section) => go(addressOf({ open }, section), "pushState", { isOpened: true });
const closeDialog = () => (history.state?.isOpened ? history.back() : go(addressOf({}), "replaceState"));
const pathOf = (item) => rows[item.numbers[0]].path;

// Each control's counts are for the cases that pass all the other controls.
function select({ model, against, metric, outcome, q, having }) {
  const found = q.trim() && searchFor(q.trim(), data.conditions[model] ?? {});
  const trait = traits.get(having);
  const inListing = new Map();
  const pool = [];
  const byKind = Object.fromEntries(KINDS.map((kind) => [kind, []]));
  const isIn = (name, listing) => (name ? listing.metrics.includes(name) : listing.isMain);
  const { cases, ranked } = casesOf(model, against);
  for (const [listing, own] of cases) {
    const isWanted = isIn(metric, listing);
    let matching = 0;
    for (const item of own) {
      if (found && !(found[item.number] ?? item.numbers.some((number) => found[number]))) continue;
      if (having && !item.numbers.some((number) => hasTrait(number, trait))) continue;
      if (!outcome || item.kind === outcome) matching++;
      if (isWanted) pool.push(item), byKind[item.kind].push(item);
    }
    inListing.set(listing, matching);
  }
  const inMetric = (name) => [...inListing].reduce((sum, [listing, n]) => sum + (isIn(name, listing) ? n : 0), 0);
  return { pool, byKind, inMetric, ranked };
}

// Options are changed in place, since a list that is replaced under the keyboard loses its place.
function fill(control, options, value) {
  control.length = options.length;
  options.forEach(([value, text], place) => Object.assign(control[place], { value, text }));
  control.value = value;
  control.parentNode.hidden = options.length < 2;
}

function renderControls(state, { pool, byKind, inMetric }) {
  const labelled = (numbers) => numbers.map((number) => [number, data.conditions[number].label]);
  fill(form.model, labelled(Object.keys(data.conditions)), state.model);
  fill(form.against, [["baseline", state.hasBaseline ? "its baseline" : "nothing"], ...labelled(state.others)], state.against);
  fill(form.metric, ["", ...state.metrics].map((name) => [name, `${name || "every subset"} (${count(inMetric(name))})`]), state.metric);
  if (form.q.value !== state.q) form.q.value = state.q;
  for (const radio of form.outcome) {
    const number = (byKind[radio.value] ?? pool).length;
    radio.checked = radio.value === state.outcome;
    radio.nextSibling.textContent = `${radio.value || "all"} ${count(number)}`;
    radio.parentNode.hidden = !number && !radio.checked && radio.value !== "";
  }
  Object.assign(byId("having"), { hidden: !state.having, textContent: `Remove ${state.having.replace(":", " “")}” ✕` });
  const other = data.conditions[state.against]?.label ?? (state.hasBaseline && "the baseline");
  const hasFalls = pool.some((item) => item.hasFall);
  byId("meaning").textContent = [
    other && `Broken and fixed have changed since ${other}; wrong and right have not.`,
    "The margin is how far the true caption scores above the false one.",
    state.outcome === "fixed" ? `The ${hasFalls ? "largest rise" : "highest"}` : `The ${hasFalls ? "largest fall" : "lowest"}`,
    "comes first.",
  ].filter(Boolean).join(" ");
}

function renderCommon({ outcome }, { pool, byKind }) {
  const kind = outcome || (byKind.broken.length ? "broken" : "wrong");
  const all = kind === "not counted" || !byKind["not counted"].length ? pool : pool.filter((item) => item.kind !== "not counted");
  const found = inCommon(byKind[kind], all, Object.keys(SORTS));
  const lines = Object.entries(SORTS).flatMap(([sort, title], place) => {
    const links = found[place].map(({ name, here, there, standsOut }) => {
      const href = addressOf({ having: name, outcome: kind, page: "" }, "examples");
      const link = h("a", { href }, name.slice(sort.length + 1));
      return h("dd", { className: standsOut ? "stands-out" : "" }, link, ` ${count(here)} of ${count(there)}`);
    });
    return links.length ? h("div", {}, h("dt", {}, title), links) : [];
  });
  const verdict = found.flat().some((trait) => trait.standsOut) ? "all but those in bold" : "each";
  byId("common").hidden = !lines.length;
  byId("common").replaceChildren(
    h("h3", {}, `What the ${count(byKind[kind].length)} ${kind} have in common`),
    h("dl", {}, lines),
    h("p", { className: "small" }, `These are ${kind} more often than the ${percent(byKind[kind].length / all.length)} overall. Chance could explain ${verdict}.`),
  );
}

function renderCards(state, { pool, byKind, ranked }) {
  const matches = byKind[state.outcome] ?? pool;
  const last = Math.max(1, Math.ceil(matches.length / PAGE_SIZE));
  const page = Math.min(state.page, last);
  const start = (page - 1) * PAGE_SIZE;
  // Ticking off ranks is quicker than sorting.
  const isMatch = new Uint8Array(ranked.length);
  for (const item of matches) isMatch[item.rank] = 1;
  const [shown, patterns] = [[], patternsOf(state.q)];
  for (let rank = 0, seen = 0; rank < ranked.length && shown.length < PAGE_SIZE; rank++) {
    const item = ranked[rank];
    if (isMatch[rank] && seen++ >= start) shown.push(card(item, patterns, () => openDialog(pathOf(item), "examples")));
  }
  byId("cards").replaceChildren(...shown);
  byId("count").textContent = shown.length
    ? `${count(start + 1)} to ${count(start + shown.length)} of ${count(matches.length)}`
    : `No example matches.${pool.length ? ` With another outcome: ${count(pool.length)}.` : ""}`;
  for (const button of document.querySelectorAll("[data-turn]")) {
    const target = page + Number(button.dataset.turn);
    const isPossible = target >= 1 && target <= last;
    // A disabled button would drop the focus.
    Object.assign(button, { hidden: last === 1, ariaDisabled: String(!isPossible) });
    button.onclick = () => {
      if (!isPossible) return;
      filter({ page: target > 1 && target });
      document.querySelector(`[data-turn="${button.dataset.turn}"]`).focus();
      byId("count").scrollIntoView();
    };
  }
}

// `open` is the id of a verdict's reasons, or the path of an example to enlarge.
function renderDialog({ open, q }, { pool, ranked }) {
  const reasons = open.startsWith("why-") && byId(open);
  const isAsked = (item) => pathOf(item) === open;
  const item = open && !reasons && (pool.find(isAsked) ?? ranked.find(isAsked));
  if (!reasons && !item) return dialog.close();
  dialog.ariaLabel = reasons ? "Reasons for the verdict" : "Enlarged example";
  dialog.lastChild.replaceChildren(reasons ? h("pre", {}, reasons.textContent) : card(item, patternsOf(q)));
  if (!dialog.open) dialog.showModal();
}

let drawn = {};

function render() {
  const state = readState();
  // The page behind the dialog is left alone, so the focus can return to the button that opened it.
  const view = JSON.stringify({ ...state, open: "" });
  if (view !== drawn.view) {
    drawn = { view, selection: select(state) };
    for (const part of [renderControls, renderCommon, renderCards]) part(state, drawn.selection);
  }
  renderDialog(state, drawn.selection);
  for (const link of document.querySelectorAll("nav a")) link.href = addressOf({}, link.text.toLowerCase());
  for (const table of document.querySelectorAll("[data-reference]")) table.hidden = table.dataset.reference !== state.reference;
  if (byId("reference")) byId("reference").value = state.reference;
}

function showSection() {
  history.replaceState(history.state ?? {}, "");
  const section = byId(location.hash.slice(1).split("?")[0]);
  if (!dialog.open) section?.focus({ preventScroll: true });
  section?.scrollIntoView();
}

form.querySelector("fieldset").append(...["", ...KINDS].map((value) =>
  h("label", {}, h("input", { type: "radio", name: "outcome", value }), h("span", {}))));
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target: { name, value } }) => {
  // A search is one step of the history, not one for each letter.
  filter({ [name]: value }, name === "q" && value && addressed().q ? "replaceState" : "pushState");
});
byId("having").addEventListener("click", () => (filter({ having: "" }), form.q.focus()));
byId("reference")?.addEventListener("input", ({ target }) => go(addressOf({ reference: target.value }, "changes")));
dialog.addEventListener("click", ({ target }) => target.matches("dialog, #close") && dialog.close());
dialog.addEventListener("close", () => !dialog.open && addressed().open && closeDialog());
for (const button of document.querySelectorAll(".why")) {
  button.addEventListener("click", () => openDialog(button.nextElementSibling.id, "verdicts"));
}
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.hash);
  showSection();
});
// Back and Forward restore their own scrolling. An address that was typed has no state.
addEventListener("popstate", ({ state }) => (render(), state || showSection()));
byId("gallery").hidden = false;
render();
showSection();
