// Aggregation rules. `clients` is an array of n arrays of d numbers.

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const transpose = (rows) => rows[0].map((_, at) => rows.map((row) => row[at]));
export const ascending = (values) => [...values].sort((a, b) => a - b);
const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);

export function trimmedMean(clients, f) {
  const middle = (column) => ascending(column).slice(f, column.length - f);
  return transpose(clients).map((column) => sum(middle(column)) / (column.length - 2 * f));
}

export const median = (clients) => trimmedMean(clients, Math.floor((clients.length - 1) / 2));

export function krum(clients, f) {
  const distance = (a, b) => sum(a.map((value, at) => (value - b[at]) ** 2));
  const scores = clients.map((own, i) => {
    const others = clients.filter((_, j) => j !== i).map((other) => distance(own, other));
    return sum(ascending(others).slice(0, clients.length - f - 2));
  });
  const winner = scores.indexOf(Math.min(...scores));
  return { value: clients[winner], kept: [winner] };
}

// Gauss-Jordan elimination of the d × n matrix, whose columns are the clients.
// `eps` is the machine epsilon of the dtype that the clients came in.
export function pivots(clients, eps) {
  const sizes = clients.map(largest);
  const waiting = transpose(clients);
  const reduced = [];
  const found = [];
  sizes.forEach((size, column) => {
    const entries = waiting.map((row) => Math.abs(row[column]));
    const residual = largest(entries);
    const magnitude = size + sum(reduced.map((row, k) => Math.abs(row[column]) * sizes[found[k]]));
    const rounding = 8 * eps + 2 * found.length * Number.EPSILON;
    if (residual <= Math.min(rounding * magnitude, 1e-5 * size)) return;
    const [chosen] = waiting.splice(entries.indexOf(residual), 1);
    const pivot = chosen.map((value) => value / chosen[column]);
    for (const row of [...waiting, ...reduced]) {
      const factor = row[column];
      pivot.forEach((value, at) => (row[at] -= factor * value));
    }
    reduced.push(pivot);
    found.push(column);
  });
  return found;
}

// A float is a whole number over a power of two, so scaling a client makes it whole.
function asWholeNumbers(client) {
  const parts = client.map((value) => {
    let doublings = 0;
    for (; !Number.isInteger(value); doublings++) value *= 2;
    return [BigInt(value), doublings];
  });
  const most = largest(parts.map(([, doublings]) => doublings));
  return parts.map(([whole, doublings]) => whole << BigInt(most - doublings));
}

// Bareiss's elimination, in which every division is exact.
export function exactPivots(clients) {
  let waiting = transpose(clients.map(asWholeNumbers));
  let previous = 1n;
  return [...clients.keys()].filter((column) => {
    const pivot = waiting.find((row) => row[column] !== 0n);
    if (!pivot) return false;
    const cancel = (row) => row.map((x, at) => (pivot[column] * x - row[column] * pivot[at]) / previous);
    waiting = waiting.filter((row) => row !== pivot).map(cancel);
    previous = pivot[column];
    return true;
  });
}

export function fedlad(clients, kept) {
  const value = kept.length ? trimmedMean(kept.map((at) => clients[at]), 0) : clients[0].map(() => 0);
  return { value, kept };
}
