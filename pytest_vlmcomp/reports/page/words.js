// The words in which an example's captions differ, and what a set of examples has in common.

// Words are at the odd places. Chinese has no spaces, so each character counts as a word.
const pieces = (caption) => caption.split(/(\p{sc=Han}|[\p{L}\p{N}\p{M}]+)/u);
const wordsOf = (caption) => caption.toLowerCase().match(/\p{sc=Han}|[\p{L}\p{N}\p{M}]+/gu) ?? [];

// A row with more is one of retrieval, whose captions are of other images and not edits of the true one.
const MOST_CAPTIONS = 6;

let lengths = new Uint16Array();

// For each of two lists of words, the places outside their longest common subsequence.
function differing(a, b) {
  const unlike = a.length === b.length && [...a.keys()].filter((place) => a[place] !== b[place]);
  if (unlike.length <= 2) return [unlike, unlike]; // A swap of neighbours is not one word's move.
  const width = b.length + 1;
  const size = (a.length + 1) * width;
  if (lengths.length < size) lengths = new Uint16Array(size);
  lengths.fill(0, 0, size);
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1, at = i * width + j; j >= 0; j--, at--) {
      lengths[at] =
        a[i] === b[j] ? lengths[at + width + 1] + 1 : Math.max(lengths[at + width], lengths[at + 1]);
    }
  }
  const [inA, inB] = [[], []];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    const at = i * width + j;
    // Two words that trade places both differ, even where keeping one would be as long.
    if (i < a.length && j < b.length && a[i] === b[j]) i++, j++;
    else if (i < a.length && j < b.length && lengths[at + width + 1] === lengths[at]) inA.push(i++), inB.push(j++);
    else if (j === b.length || (i < a.length && lengths[at + width] >= lengths[at + 1])) inA.push(i++);
    else inB.push(j++);
  }
  return [inA, inB];
}

// Sets each of the first image's true captions against each other caption, closest pair first.
function contrasts({ captions, shape }) {
  if (captions.length > MOST_CAPTIONS) return [];
  const words = captions.map(wordsOf);
  const found = [];
  for (let a = 0; a < shape.trueCaptions; a++) {
    for (let b = shape.trueCaptions; b < captions.length; b++) {
      const [inA, inB] = differing(words[a], words[b]);
      found.push({ a, b, inA, inB, words });
    }
  }
  return found.sort((x, y) => x.inA.length + x.inB.length - y.inA.length - y.inB.length);
}

// For each caption, the places of the words that set it apart from its closest rival.
function markedWords(row) {
  const marked = [];
  for (const { a, b, inA, inB } of contrasts(row)) {
    marked[a] ??= inA;
    marked[b] ??= inB;
  }
  return marked;
}

// A trait is `subset:NAME`, `tag:NAME` or `word:WORD`. All rows' traits stand by number in one list,
// row after row, which is several times quicker to count than a list for each row.
const traits = new Map();
const held = [];
const starts = [0];

function addTraits(row) {
  const names = [`subset:${row.benchmark}/${row.subset}`, ...row.labels.map((tag) => `tag:${tag}`)];
  for (const { a, b, inA, inB, words } of contrasts(row).slice(0, 1)) {
    for (const place of inA) names.push(`word:${words[a][place]}`);
    for (const place of inB) names.push(`word:${words[b][place]}`);
  }
  for (const name of new Set(names)) held.push(traits.get(name) ?? traits.set(name, traits.size).size - 1);
  starts.push(held.length);
}

function hasTrait(number, trait) {
  for (let at = starts[number]; at < starts[number + 1]; at++) if (held[at] === trait) return true;
  return false;
}

function tally(cases) {
  const counts = new Uint32Array(traits.size);
  for (const { number, numbers } of cases) {
    if (number === undefined) {
      for (const trait of new Set(numbers.flatMap((n) => held.slice(starts[n], starts[n + 1])))) counts[trait]++;
    } else for (let at = starts[number]; at < starts[number + 1]; at++) counts[held[at]]++;
  }
  return counts;
}

const divergence = (p, q) => (p && p * Math.log(p / q)) + (1 - p && (1 - p) * Math.log((1 - p) / (1 - q)));

// For each sort of trait, those that `some` have more often than `all`, the most surprising first.
function inCommon(some, all, sorts) {
  const [here, there, rest] = [tally(some), tally(all), all.length - some.length];
  return sorts.map((sort) => {
    const found = [];
    let tried = 0;
    for (const [name, trait] of traits) {
      if (there[trait] < 2 || !name.startsWith(`${sort}:`)) continue;
      tried++;
      const [count, share, usual] = [here[trait], here[trait] / some.length, there[trait] / all.length];
      if (count < 2 || share <= usual) continue;
      // Half the G statistic. Rows picked at random pass it less than exp(-surprise) of the time.
      const surprise = some.length * divergence(share, usual) + rest * divergence((there[trait] - count) / rest, usual);
      if (surprise > 1) found.push({ name, here: count, there: there[trait], surprise });
    }
    const best = found.sort((x, y) => y.surprise - x.surprise).slice(0, 5);
    return best.map((trait) => ({ ...trait, standsOut: Math.exp(-trait.surprise) * tried * sorts.length < 0.05 }));
  });
}

