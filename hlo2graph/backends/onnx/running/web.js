// Runs models in onnxruntime-web for web.py. Each line of JSON gets one back, and arrays go by file.
const fs = require("fs");
console.log = console.error;

const ARRAYS = {
  bool: Uint8Array, float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array, float64: Float64Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const sessions = new Map();

async function answer({ id, model, external, inputs, folder, unused }) {
  const ort = require("onnxruntime-web");
  ort.env.wasm.numThreads = 1;
  for (const old of unused) {
    await sessions.get(old)?.release();
    sessions.delete(old);
  }
  if (model) {
    const externalData = external.map(([path, file]) => ({ path, data: fs.readFileSync(file) }));
    const options = { executionProviders: ["wasm"], logSeverityLevel: 4, externalData };
    sessions.set(id, await ort.InferenceSession.create(fs.readFileSync(model), options));
    return {};
  }
  const session = sessions.get(id);
  const feeds = inputs.map(({ type, dims }, i) => {
    const bytes = new Uint8Array(fs.readFileSync(`${folder}/input${i}`));
    return [session.inputNames[i], new ort.Tensor(type, new ARRAYS[type](bytes.buffer), dims)];
  });
  const results = await session.run(Object.fromEntries(feeds));
  const outputs = session.outputNames.map((name, i) => {
    const { type, dims, data } = results[name];
    fs.writeFileSync(`${folder}/output${i}`, new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    return { type, dims };
  });
  return { outputs };
}

(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const reply = await answer(JSON.parse(line)).catch((error) => ({
      error: String(error),
      missing: error.code === "MODULE_NOT_FOUND",
      trapped: error instanceof WebAssembly.RuntimeError,
    }));
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
})();
