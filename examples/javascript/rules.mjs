// Aggregation rules. `clients` is an array of equally long arrays of finite numbers.

export const EPSILON = { float32: 2 ** -23, float64: 2 ** -52 };

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const dot = (a, b) => sum(a.map((value, i) => value * b[i]));
export const transpose = (rows) => rows[0].map((_, i) => rows.map((row) => row[i]));
// Without a comparator, JavaScript sorts numbers as text.
export const ascending = (values) => [...values].sort((a, b) => a - b);

const mean = (values) => sum(values) / values.length;
const largestMagnitude = (values) => values.reduce((top, x) => Math.max(top, Math.abs(x)), 0);
// Subtract first: |a|² + |b|² − 2a·b cancels when the clients are close.
const squaredDistance = (a, b) => sum(a.map((value, i) => (value - b[i]) ** 2));

export function trimmedMean(clients, f) {
  // Trim before adding, or a huge outlier would swamp the values that are kept.
  const middle = (values) => ascending(values).slice(f, clients.length - f);
  return transpose(clients).map((values) => mean(middle(values)));
}

export function median(clients) {
  // The widest trim leaves the middle value, or the middle two.
  return trimmedMean(clients, Math.floor((clients.length - 1) / 2));
}

export function krum(clients, f) {
  const neighbours = clients.length - f - 2;
  const scores = clients.map((client, i) => {
    const others = clients.filter((_, j) => j !== i);
    const distances = others.map((other) => squaredDistance(client, other));
    return sum(ascending(distances).slice(0, neighbours));
  });
  const winner = scores.indexOf(Math.min(...scores));
  return { value: clients[winner], kept: [winner] };
}

// The largest residual that rounding explains, for a client whose largest magnitude is `size`.
function threshold(size, pivotSizes, coefficients, epsilon) {
  const rounding = 8 * epsilon + 2 * pivotSizes.length * EPSILON.float64;
  const inherited = dot(coefficients.map(Math.abs), pivotSizes);
  return Math.min(rounding * (size + inherited), 1e-5 * size);
}

// The positions of the clients outside the span of those before them, by Gauss-Jordan
// elimination with each client as a column. `epsilon` is that of the dtype they came in.
export function pivots(clients, epsilon = EPSILON.float64) {
  const found = [];
  clients.forEach((client, position) => {
    // Replay the row operations so far. They leave one coefficient in each pivot's row.
    let column = [...client];
    for (const pivot of found) {
      const multiple = column[pivot.row] / pivot.column[pivot.row];
      column = column.map((value, row) => value - multiple * pivot.column[row]);
      column[pivot.row] = multiple;
    }
    const coefficients = found.map((pivot) => column[pivot.row]);
    const residuals = column.map(Math.abs);
    for (const pivot of found) residuals[pivot.row] = 0;

    const residual = largestMagnitude(residuals);
    const size = largestMagnitude(client);
    const pivotSizes = found.map((pivot) => pivot.size);
    if (residual > threshold(size, pivotSizes, coefficients, epsilon)) {
      found.push({ position, size, column, row: residuals.indexOf(residual) });
    }
  });
  return found.map((pivot) => pivot.position);
}

export function fedlad(clients, epsilon = EPSILON.float64) {
  const kept = pivots(clients, epsilon);
  if (kept.length === 0) return { value: clients[0].map(() => 0), kept };
  return { value: transpose(kept.map((position) => clients[position])).map(mean), kept };
}
