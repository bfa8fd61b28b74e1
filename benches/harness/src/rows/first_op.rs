//! From the start of a process to the result of its first small op, beside a bare wgpu program.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use ndkeel::Runtime;
use ndkeel::gpu::wgpu::{self, BufferUsages as Usage, util::DeviceExt};

use super::Rows;
use crate::program;
use crate::session::OURS;

const BARE: &str = "bare wgpu";
const VALUES: [f32; 64] = [1.5; 64];
const SHADER: &str = "@group(0) @binding(0) var<storage, read_write> x: array<f32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) at: vec3<u32>) {
        x[at.x] += x[at.x];
    }";

pub(super) fn add(rows: &mut Rows) {
    rows.custom("first_op", &[(BARE, 1.0 / 1.5)], |session, _| {
        let side = |name| {
            let mut child = Command::new(env::current_exe()?);
            child.args(["--first-op", name, "--device", &session.rt.device().to_string()]);
            Ok(program::side(name, child))
        };
        [OURS, BARE].into_iter().map(side).collect()
    });
}

/// The child process.
pub(crate) fn run(side: &str, device: &str) -> Result<()> {
    let start = Instant::now();
    let report = |sums: Vec<f32>| {
        eprintln!("time: {}", start.elapsed().as_secs_f64());
        ensure!(sums == VALUES.map(|x| x + x), "the sums are wrong");
        Ok(())
    };
    if side == BARE {
        return bare(report);
    }
    let x = Runtime::builder().device(device).build()?.tensor(&VALUES, [VALUES.len()])?;
    report((&x + &x)?.to_vec()?)
}

fn bare(report: impl FnOnce(Vec<f32>) -> Result<()>) -> Result<()> {
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let power_preference = wgpu::PowerPreference::HighPerformance;
    let wanted = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    let adapter = pollster::block_on(instance.request_adapter(&wanted))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let contents = bytemuck::cast_slice(&VALUES);
    let [x, staging] =
        [Usage::STORAGE | Usage::COPY_SRC, Usage::MAP_READ | Usage::COPY_DST].map(|usage| {
            device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
                label: None,
                contents,
                usage,
            })
        });
    let source = wgpu::ShaderSource::Wgsl(SHADER.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: x.as_entire_binding() }],
    });
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &group, &[]);
    pass.dispatch_workgroups(1, 1, 1);
    drop(pass);
    encoder.copy_buffer_to_buffer(&x, 0, &staging, 0, x.size());
    encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., drop);
    queue.submit([encoder.finish()]);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    report(bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..)?))
}
