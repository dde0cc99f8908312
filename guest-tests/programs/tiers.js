// V8 optimizes and deoptimizes, compiles regular expressions and WebAssembly, and turns a fault into an exception.
const add = (a, b) => a + b;
let sum = 0;
for (let i = 0; i < 300000; i++) sum = add(sum, i % 7);
console.log(sum, add('de', 'optimized'), 'a1b22c333'.repeat(200).replace(/\d+/g, (d) => d.length).length);

const overflow = (n) => overflow(n + 1) + 1;
try { overflow(0); } catch (error) { console.log(error.name); }

// (module (memory 1) (func (export "f") (param i32) (result i32) local.get 0 i32.load))
const bytes = Buffer.from('0061736d0100000001060160017f017f030201000503010001070501016600000a0901070020002802000b', 'hex');
const { f } = new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports;
try { console.log(f(0)); f(1 << 20); } catch (error) { console.log(error.name); }

require('zlib').gzip('on another thread', (_, packed) => {
  console.log(require('zlib').gunzipSync(packed).toString());
  process.exitCode = 4;
});
