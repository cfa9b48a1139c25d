// The trace term of CMCL, and the steps of MAML.

import { ascending, sum, transpose } from "./rules.mjs";

export const dot = (a, b) => sum(a.map((value, at) => value * b[at]));
const minus = (a, factor, b) => a.map((value, at) => value - factor * b[at]);

// The squared singular values of a matrix, by turning its columns until they are orthogonal.
function squaredSingularValues(matrix) {
  const columns = transpose(matrix);
  for (let sweep = 0; sweep < 30; sweep++) {
    for (let i = 0; i < columns.length; i++) {
      for (let j = 0; j < i; j++) {
        const [a, b] = [columns[i], columns[j]];
        const angle = Math.atan2(2 * dot(a, b), dot(a, a) - dot(b, b)) / 2;
        const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
        columns[i] = a.map((value, at) => cos * value + sin * b[at]);
        columns[j] = b.map((value, at) => cos * value - sin * a[at]);
      }
    }
  }
  return columns.map((column) => dot(column, column));
}

export const traceTerm = (features, k = features[0].length) =>
  sum(ascending(squaredSingularValues(features)).slice(0, k)) / features.length;

function path(theta, gradient, rate, steps) {
  const points = [theta];
  while (points.length <= steps) points.push(minus(points.at(-1), rate, gradient(points.at(-1))));
  return points;
}

export const innerStep = (theta, gradient, rate, steps = 1) => path(theta, gradient, rate, steps).at(-1);

export function metaGradient(theta, gradient, product, rate, steps = 1, order = "second-order", outer = gradient) {
  const points = path(theta, gradient, rate, steps);
  const adapted = points.pop();
  if (order === "reptile") return minus(theta, 1, adapted);
  if (order === "first-order") return outer(adapted);
  return points.reduceRight((vector, point) => minus(vector, rate, product(point, vector)), outer(adapted));
}

export function outerStep(theta, metaGradients, rate, weights = metaGradients.map(() => 1)) {
  return minus(theta, rate / sum(weights), transpose(metaGradients).map((column) => dot(weights, column)));
}
