"use strict";
// Only one page of cards exists at a time, and users' text enters only as textContent.
const PAGE_SIZE = 48;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const count = (number) => number.toLocaleString("en");
// A row of data.totals is a mode, a subset, a kind and how many such examples the run has.
const total = (rows) => rows.reduce((sum, row) => sum + row[3], 0);
let matches = [];
let absent = 0;
let start = 0;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function addPictures(article, card) {
  const row = add(article, "div", "", "pictures");
  card.images.forEach((name, index) => {
    const figure = add(row, "figure");
    const address = data.pictures[card.pictureNumbers[index]];
    if (address) Object.assign(add(figure, "img"), { src: address, alt: name });
    const place = card.images.length > 1 ? `Image ${index}: ` : "";
    add(figure, "figcaption", place + name + (address ? "" : " (not shown)"), "small");
  });
}

function addCaptions(article, card) {
  const table = add(article, "table");
  const scores = card.scores ?? [];
  const isPaired = card.images.length > 1;
  if (isPaired) {
    const header = add(table, "tr");
    add(header, "th");
    add(header, "th", "caption", "caption");
    scores.forEach((_, image) => add(header, "th", `image ${image}`));
  }
  card.captions.forEach((caption, index) => {
    const row = add(table, "tr");
    add(row, "th", isPaired ? index : index ? "false" : "true", "words");
    add(row, "td", caption, "caption");
    for (const ofImage of scores) {
      const isBest = Number(ofImage[index]) === Math.max(...ofImage.map(Number));
      add(row, "td", ofImage[index], isBest ? "best" : "");
    }
  });
}

function addCard(card) {
  const article = add(byId("cards"), "article", "", "card");
  const title = add(article, "p");
  add(title, "strong", card.kind, card.kind);
  add(title, "span", ` ${card.subset}, id ${card.id}`);
  add(article, "p", [data.modes[card.mode], card.labels].filter(Boolean).join("; "), "small");
  addPictures(article, card);
  addCaptions(article, card);
  add(article, "p", card.outcome, "outcome");
  if (card.error) add(article, "pre", card.error);
  for (const reply of card.replies ?? []) add(article, "pre", `Reply: ${reply}`, "reply");
}

function show() {
  const page = matches.slice(start, start + PAGE_SIZE);
  byId("cards").replaceChildren();
  page.forEach(addCard);
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE_SIZE >= matches.length;
  byId("pages").hidden = matches.length <= PAGE_SIZE;
  const range = `${count(start + 1)} to ${count(start + page.length)} of ${count(matches.length)}`;
  byId("count").textContent =
    (page.length ? `Examples ${range}.` : "No examples match.") +
    (absent ? ` ${count(absent)} more of this selection were left out of the page.` : "");
}

function filter() {
  const wanted = ["mode", "subset", "kind"].map((id) => byId(id).value);
  const passes = (values) => wanted.every((value, i) => !value || value === String(values[i]));
  const words = byId("search").value.trim().toLowerCase();
  const hasWords = ({ id, labels = "", captions }) =>
    [id, labels, ...captions].some((text) => text.toLowerCase().includes(words));
  const selected = data.cards.filter((card) => passes([card.mode, card.subset, card.kind]));
  matches = selected.filter(hasWords);
  absent = total(data.totals.filter(passes)) - selected.length;
  start = 0;
  show();
}

function turn(pages) {
  start += pages * PAGE_SIZE;
  show();
  byId("examples").scrollIntoView();
}

data.cards.forEach((card, index) => (card.pictureNumbers = data.pictureNumbers[index]));
for (const kind of data.kinds) {
  const inRun = total(data.totals.filter((row) => row[2] === kind));
  byId("kind").add(new Option(`${kind} (${count(inRun)})`, kind));
}
for (const subset of new Set(data.totals.map((row) => row[1]))) {
  byId("subset").add(new Option(subset, subset));
}
data.modes.forEach((label, index) => byId("mode").add(new Option(label, index)));
for (const id of ["kind", "subset", "mode"]) byId(id).addEventListener("change", filter);
byId("search").addEventListener("input", filter);
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
filter();
