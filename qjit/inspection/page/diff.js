// The difference between two listings, row by row.

const LARGEST_TABLE = 4e6; // cells; longer stretches are first split in two

// Values and labels are renumbered by every pass, and nesting changes the indentation. But that is
// all that tells one closing brace from another.
function comparable(row) {
  return row.trim() === "}" ? row : row.trim().replace(/[%^][\w.]+|^[\w.]+:/g, "%");
}

// Appends the index pairs of a longest common subsequence.
function matchByTable(a, b, [i0, i1, j0, j1], pairs) {
  const width = j1 - j0 + 1;
  const lengths = new Uint16Array((i1 - i0 + 1) * width);
  const at = (i, j) => (i - i0) * width + j - j0;
  for (let i = i1 - 1; i >= i0; i--) {
    for (let j = j1 - 1; j >= j0; j--) {
      lengths[at(i, j)] =
        a[i] === b[j]
          ? lengths[at(i + 1, j + 1)] + 1
          : Math.max(lengths[at(i + 1, j)], lengths[at(i, j + 1)]);
    }
  }
  for (let i = i0, j = j0; i < i1 && j < j1; ) {
    if (a[i] === b[j]) pairs.push([i++, j++]);
    else if (lengths[at(i + 1, j)] >= lengths[at(i, j + 1)]) i++;
    else j++;
  }
}

// Where to split: at the middle one of the rows that each side has once, or else at the centre.
function pivot(a, b, [i0, i1, j0, j1]) {
  const singles = (rows, start, stop) => {
    const places = new Map();
    for (let k = start; k < stop; k++) places.set(rows[k], places.has(rows[k]) ? -1 : k);
    return places;
  };
  const inB = singles(b, j0, j1);
  const shared = [...singles(a, i0, i1)].filter(([row, i]) => i > i0 && inB.get(row) >= 0);
  if (!shared.length) return [(i0 + i1) >> 1, (j0 + j1) >> 1];
  const [row, i] = shared[shared.length >> 1];
  return [i, inB.get(row)];
}

function match(a, b, [i0, i1, j0, j1], pairs) {
  while (i0 < i1 && j0 < j1 && a[i0] === b[j0]) pairs.push([i0++, j0++]);
  let tail = 0;
  while (i0 < i1 && j0 < j1 && a[i1 - 1] === b[j1 - 1]) i1--, j1--, tail++;
  if ((i1 - i0) * (j1 - j0) <= LARGEST_TABLE) {
    matchByTable(a, b, [i0, i1, j0, j1], pairs);
  } else {
    const [i, j] = pivot(a, b, [i0, i1, j0, j1]);
    match(a, b, [i0, i, j0, j], pairs);
    match(a, b, [i, i1, j, j1], pairs);
  }
  for (let k = 0; k < tail; k++) pairs.push([i1 + k, j1 + k]);
}

// A list of {change, row}. The row indexes `before` if the change is "removed", else `after`.
function difference(before, after) {
  const numbers = new Map();
  const numbered = (row) => {
    const key = comparable(row);
    if (!numbers.has(key)) numbers.set(key, numbers.size);
    return numbers.get(key);
  };
  const pairs = [];
  match(before.map(numbered), after.map(numbered), [0, before.length, 0, after.length], pairs);
  const edits = [];
  let i = 0;
  let j = 0;
  for (const [nextI, nextJ] of [...pairs, [before.length, after.length]]) {
    while (i < nextI) edits.push({ change: "removed", row: i++ });
    while (j < nextJ) edits.push({ change: "added", row: j++ });
    if (j < after.length) edits.push({ change: "", row: j });
    i++, j++;
  }
  return edits;
}
