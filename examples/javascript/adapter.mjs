// Puts the port behind the protocol of docs/porting.md, at the default level:
//   fedspec check -- node examples/javascript/adapter.mjs

import { readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

import { innerStep, metaGradient, outerStep, traceTerm } from "./learning.mjs";
import { EPSILON, dot, fedlad, krum, median, pivots, trimmedMean } from "./rules.mjs";

// Each takes the decoded arguments, and the machine epsilon of the clients' dtype.
const OPERATIONS = {
  pivots: ({ clients }, epsilon) => pivots(clients, epsilon),
  fedlad: ({ clients }, epsilon) => fedlad(clients, epsilon),
  median: ({ clients }) => median(clients),
  trimmed_mean: ({ clients, f }) => trimmedMean(clients, f),
  krum: ({ clients, f }) => krum(clients, f),
  trace_term: ({ features, k }) => traceTerm(features, k),
  inner_step: ({ theta, gradient, rate, steps }) => innerStep(theta, gradient, rate, steps),
  meta_gradient: ({ theta, gradient, hessian_product, rate, steps, order, outer_gradient }) => {
    const options = { steps, order, outerGradient: outer_gradient };
    return metaGradient(theta, gradient, hessian_product, rate, options);
  },
  outer_step: ({ theta, meta_gradients, rate, weights }) =>
    outerStep(theta, meta_gradients, rate, weights),
};

const TYPED_ARRAYS = { float32: Float32Array, float64: Float64Array };

const GREETING = {
  protocol: 1,
  name: "javascript",
  version: "0.1.0",
  operations: mapValues(OPERATIONS, () => Object.keys(TYPED_ARRAYS)),
};

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));
}

// Number() would read "inf" as NaN.
const decodeEntry = (text) => Number(text.replace("inf", "Infinity"));

function readEntries(file, dtype) {
  // Copy the bytes, since a small Buffer shares its memory with others.
  return Array.from(new TYPED_ARRAYS[dtype](new Uint8Array(readFileSync(file)).buffer));
}

function decodeArray({ dtype, shape, data, file }) {
  const entries = file ? readEntries(file, dtype) : data.map(decodeEntry);
  if (shape.length === 1) return entries;
  const [height, width] = shape;
  return Array.from({ length: height }, (_, row) => entries.slice(row * width, (row + 1) * width));
}

function decodeFunction(description) {
  const { function: kind, hessian, centre, quartic } = mapValues(description, decode);
  const offset = (theta) => theta.map((value, i) => value - centre[i]);
  const gradient = (theta) =>
    offset(theta).map((ui, i, u) => dot(hessian[i], u) + quartic * ui ** 3);
  const product = (theta, v) =>
    offset(theta).map((ui, i) => dot(hessian[i], v) + 3 * quartic * ui ** 2 * v[i]);
  return { gradient, product }[kind];
}

function decode(value) {
  if (Array.isArray(value)) return value.map(decode);
  if (value?.shape) return decodeArray(value);
  if (value?.function) return decodeFunction(value);
  return value;
}

// A model of a million numbers is too long for a reply, so it goes back in a file.
function encodeToFile(answer, file) {
  if (answer.value) return { ...answer, value: encodeToFile(answer.value, file) };
  writeFileSync(file, Float64Array.from(answer));
  return { dtype: "float64", shape: [answer.length], file };
}

function secondsFor(run) {
  const start = performance.now();
  run();
  return (performance.now() - start) / 1000;
}

function respond({ operation, arguments: encoded, repeats, output }) {
  const { mode = "numerical" } = encoded;
  if (mode !== "numerical") return { unsupported: "only the numerical mode is ported" };
  try {
    const decoded = mapValues(encoded, decode);
    const run = () => OPERATIONS[operation](decoded, EPSILON[encoded.clients?.dtype]);
    const answer = run();
    if (!repeats) return { answer };
    const seconds = Array.from({ length: repeats }, () => secondsFor(run));
    return { answer: encodeToFile(answer, output), seconds };
  } catch (error) {
    return { error: String(error) };
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  const reply = "protocol" in request ? GREETING : { id: request.id, ...respond(request) };
  console.log(JSON.stringify(reply));
}
