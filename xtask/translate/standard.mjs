// Checks each WGSL file in a folder with Tint, the compiler in Chrome. Unlike naga, it holds a shader
// to the whole standard, such as the rule that a barrier is reached uniformly.

import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { create } from 'webgpu';

const NOT_UNIFORM = `@compute @workgroup_size(2)
fn main(@builtin(local_invocation_index) lane: u32) { if lane == 0u { workgroupBarrier(); } }`;

// It must stay referenced for as long as the device is used.
globalThis.gpu = create(['backend=null']);
const adapter = await globalThis.gpu.requestAdapter();
const device = await adapter.requestDevice({ requiredFeatures: ['subgroups'] });

async function errors(source) {
    device.pushErrorScope('validation');
    // wgpu turns subgroups on by a feature of the device, and the standard by this directive.
    const module = device.createShaderModule({ code: `enable subgroups; ${source}` });
    const { messages } = await module.getCompilationInfo();
    await device.popErrorScope();
    return messages.filter((it) => it.type === 'error').map((it) => `${it.lineNum}: ${it.message}`);
}

if ((await errors(NOT_UNIFORM)).length === 0) {
    throw new Error('Tint accepted a barrier that is not uniform');
}
const folder = process.argv[2];
let [count, failed] = [0, 0];
for (const path of readdirSync(folder).map((file) => join(folder, file))) {
    const source = readFileSync(path, 'utf8');
    // float64 and cooperative matrices are extensions of wgpu's own.
    if (!source.startsWith('enable wgpu_')) {
        const found = await errors(source);
        found.forEach((error) => console.error(`${path}:${error}`));
        [count, failed] = [count + 1, failed + Math.min(found.length, 1)];
    }
}
console.log(`${count} shaders held to the WGSL standard: ${failed} failed`);
process.exit(count > 0 && failed === 0 ? 0 : 1);
