// CMCL's trace term and the MAML step. A vector is an array, and a matrix is an array of rows.

import { ascending, dot, sum, transpose } from "./rules.mjs";

const MAX_SWEEPS = 50; // Jacobi's method converges quadratically, so about ten are enough.

const descend = (point, rate, slope) => point.map((value, i) => value - rate * slope[i]);

// Rotate two vectors in their plane until they are at right angles.
function orthogonalise(a, b) {
  const angle = Math.atan((2 * dot(a, b)) / (dot(a, a) - dot(b, b))) / 2;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return [a.map((x, i) => cos * x + sin * b[i]), b.map((y, i) => cos * y - sin * a[i])];
}

// The eigenvalues of ZᵀZ, by one-sided Jacobi. Rotating Z's columns keeps the eigenvalues,
// and once the columns are orthogonal, ZᵀZ is the diagonal of their squared lengths.
function gramEigenvalues(matrix) {
  const columns = transpose(matrix);
  const squaredLengths = () => columns.map((column) => dot(column, column));
  const negligible = Number.EPSILON * sum(squaredLengths());
  for (let sweep = 0, settled = false; sweep < MAX_SWEEPS && !settled; sweep++) {
    settled = true;
    for (let i = 0; i < columns.length; i++) {
      for (let j = 0; j < i; j++) {
        if (Math.abs(dot(columns[i], columns[j])) <= negligible) continue;
        [columns[i], columns[j]] = orthogonalise(columns[i], columns[j]);
        settled = false;
      }
    }
  }
  return squaredLengths();
}

// The sum of the k smallest eigenvalues of ZᵀZ / B. No mean is subtracted from the features.
export function traceTerm(features, k = features[0].length) {
  return sum(ascending(gramEigenvalues(features)).slice(0, k)) / features.length;
}

// θ, and the point after each step of gradient descent from it.
function innerPath(theta, gradient, rate, steps) {
  const path = [theta];
  for (let step = 0; step < steps; step++) {
    path.push(descend(path[step], rate, gradient(path[step])));
  }
  return path;
}

export function innerStep(theta, gradient, rate, steps = 1) {
  return innerPath(theta, gradient, rate, steps).at(-1);
}

export function metaGradient(theta, gradient, hessianProduct, rate, options = {}) {
  const { steps = 1, order = "second-order", outerGradient = gradient } = options;
  const path = innerPath(theta, gradient, rate, steps);
  const adapted = path.pop();
  if (order === "reptile") return theta.map((value, i) => value - adapted[i]);
  if (order === "first-order") return outerGradient(adapted);
  if (order !== "second-order") throw new RangeError(`There is no order "${order}".`);
  // The chain rule runs backwards, with each Hessian taken at the point before its step.
  const pullBack = (slope, point) => descend(slope, rate, hessianProduct(point, slope));
  return path.reduceRight(pullBack, outerGradient(adapted));
}

export function outerStep(theta, metaGradients, rate, weights = metaGradients.map(() => 1)) {
  const slope = transpose(metaGradients).map((values) => dot(weights, values) / sum(weights));
  return descend(theta, rate, slope);
}
