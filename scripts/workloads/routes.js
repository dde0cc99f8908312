// Objects, closures, maps, regular expressions and JSON, through all of V8's compilers.
const size = 60000;
const towns = JSON.parse(JSON.stringify(Array.from({ length: size }, (_, id) => ({
  name: `town-${(id * 7919 % 100003).toString(36)}`,
  roads: [1, 7, 331, 4099].map((step) => ({ to: (id * 3 + step) % size, length: 1 + (id * step) % 17 })),
}))));

function distances(start) {
  const settled = new Map();
  const buckets = [[start]];
  for (let distance = 0; distance < buckets.length; distance++) {
    for (const id of buckets[distance] ?? []) {
      if (settled.has(id)) continue;
      settled.set(id, distance);
      for (const { to, length } of towns[id].roads) (buckets[distance + length] ??= []).push(to);
    }
  }
  return [...settled.values()];
}

let total = 0;
for (let start = 0; start < 20; start++) total += distances(start * 101).reduce((a, b) => a + b);
const names = towns.map((town) => town.name.replace(/\d+/g, (digits) => digits.length)).sort();
console.log(total, new Set(names).size, names[size / 2]);
