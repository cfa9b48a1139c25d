// Puts the port behind the protocol of docs/porting.md:
//     fedspec check -- node examples/javascript/adapter.mjs

import { readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { dot, innerStep, metaGradient, outerStep, traceTerm } from "./learning.mjs";
import { exactPivots, fedlad, krum, median, pivots, trimmedMean } from "./rules.mjs";

const pivotsOf = (a, eps) => (a.mode === "exact" ? exactPivots(a.clients) : pivots(a.clients, eps));
const operations = {
  median: (a) => median(a.clients),
  trimmed_mean: (a) => trimmedMean(a.clients, a.f),
  krum: (a) => krum(a.clients, a.f),
  pivots: pivotsOf,
  fedlad: (a, eps) => fedlad(a.clients, pivotsOf(a, eps)),
  trace_term: (a) => traceTerm(a.features, a.k),
  inner_step: (a) => innerStep(a.theta, a.gradient, a.rate, a.steps),
  meta_gradient: (a) =>
    metaGradient(a.theta, a.gradient, a.hessian_product, a.rate, a.steps, a.order, a.outer_gradient),
  outer_step: (a) => outerStep(a.theta, a.meta_gradients, a.rate, a.weights),
};

function read(value) {
  if (value?.function) {
    const [hessian, centre, q] = [read(value.hessian), read(value.centre), value.quartic];
    const offset = (theta) => theta.map((x, i) => x - centre[i]);
    const gradient = (u) => hessian.map((row, i) => dot(row, u) + q * u[i] ** 3);
    const product = (u, v) => hessian.map((row, i) => dot(row, v) + 3 * q * u[i] ** 2 * v[i]);
    return (theta, vector) => ({ gradient, product })[value.function](offset(theta), vector);
  }
  if (!value?.dtype) return value;
  const Typed = value.dtype === "float32" ? Float32Array : Float64Array;
  const flat = value.file
    ? new Typed(new Uint8Array(readFileSync(value.file)).buffer)
    : value.data.map((text) => Number(text.replace("inf", "Infinity")));
  const [n, d] = value.shape;
  const row = (_, at) => Array.from(flat.slice(at * d, (at + 1) * d));
  return d === undefined ? Array.from(flat) : Array.from({ length: n }, row);
}

// A long vector goes back in the file that the request offers.
function write(answer, file) {
  if (answer.value) return { ...answer, value: write(answer.value, file) };
  if (!file || !(answer.length > 1000)) return answer;
  writeFileSync(file, Float64Array.from(answer));
  return { dtype: "float64", shape: [answer.length], file };
}

function reply({ protocol, id, operation, arguments: given, repeats = 0, output }) {
  if (protocol) {
    const offered = Object.keys(operations).map((name) => [name, ["float32", "float64"]]);
    return { protocol: 1, name: "javascript", version: "1", operations: Object.fromEntries(offered) };
  }
  if (given.like || given.mode === "printed") return { id, unsupported: "it has no models or printed mode" };
  try {
    const named = Object.fromEntries(Object.entries(given).map(([name, own]) => [name, read(own)]));
    const run = () => operations[operation](named, given.clients?.dtype === "float64" ? 2 ** -52 : 2 ** -23);
    const answer = write(run(), output);
    const seconds = Array.from({ length: repeats }, () => {
      const start = performance.now();
      run();
      return (performance.now() - start) / 1000;
    });
    return { id, answer, seconds };
  } catch (error) {
    return { id, error: String(error) };
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(reply(JSON.parse(line))));
}
