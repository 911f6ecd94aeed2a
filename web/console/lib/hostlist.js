// Slurm's hostlists, as the API writes them.

/** `n[01-02,7],gpu1` gives n01, n02, n7 and gpu1. @param {string | null} list @returns {string[]} */
export function expand(list) {
  return (list?.match(/(?:[^,[]|\[[^\]]*\])+/g) ?? []).flatMap((entry) => {
    const [, prefix, ranges, rest] = entry.match(/^([^[]*)\[([^\]]*)\](.*)$/) ?? [];
    if (!ranges) return [entry];
    const endings = rest ? expand(rest) : [""];
    const numbers = ranges.split(",").flatMap(spread);
    return numbers.flatMap((digits) => endings.map((ending) => prefix + digits + ending));
  });
}

/** @param {string} range */
function spread(range) {
  const [first, last = first] = range.split("-");
  const length = Number(last) - Number(first) + 1;
  return Array.from({ length }, (_, step) => String(Number(first) + step).padStart(first.length, "0"));
}
