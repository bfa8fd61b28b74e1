//! Living beside an application: its device, its buffers and its executor.

use ndkeel::DType::{U8, U32};
use ndkeel::{ErrorKind, Layout, Result};
use ndkeel_wgpu::{Options, wgpu};

use crate::{numbers, open};

fn buffer(device: &wgpu::Device, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}

#[test]
fn an_application_s_device_and_buffers_are_used_with_no_copy() -> Result<()> {
    use wgpu::BufferUsages as Usage;
    let Some(owner) = open(Options::new()) else { return Ok(()) };
    let application = owner.gpu_backend().expect("it is a GPU");
    let (device, queue) = (application.device(), application.queue());
    let rt =
        open(Options::new().device(device.clone(), queue.clone())).expect("the device is open");
    let gpu = rt.gpu_backend().expect("it is a GPU");

    let shared = buffer(device, 16, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
    queue.write_buffer(&shared, 0, bytemuck::cast_slice(&[1u32, 2, 3, 4]));
    let x = rt.from_block(gpu.adopt(shared.clone())?, U32, Layout::contiguous([4])?)?;
    let squares = x.square()?;
    let (results, bytes) = gpu.buffer(squares.block())?;
    let mut encoder = device.create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(&results, bytes.start, &shared, 0, bytes.end - bytes.start);
    queue.submit([encoder.finish()]);
    assert_eq!(x.to_vec::<u32>()?, [1, 4, 9, 16]);

    let destroyed = buffer(device, 16, shared.usage());
    destroyed.destroy();
    for unfit in [buffer(device, 16, Usage::STORAGE), buffer(device, 20, shared.usage()), destroyed]
    {
        assert_eq!(gpu.adopt(unfit).unwrap_err().kind(), ErrorKind::Argument);
    }
    assert_eq!(x.add(1)?.to_vec::<u32>()?, [2, 5, 10, 17]);

    device.destroy();
    assert_eq!(x.to_bytes().unwrap_err().kind(), ErrorKind::DeviceLost);
    Ok(())
}

#[test]
fn a_future_gives_the_values_as_they_were_when_it_was_made() -> Result<()> {
    let Some(rt) = open(Options::new().max_binding(1024)) else { return Ok(()) };
    let x = numbers(&rt, &[3001], U8)?;
    let (part, want) = (x.narrow(0, 3, 2995)?, x.to_vec::<u8>()?);
    let early = part.to_vec_async::<u8>();
    x.in_place().add(1)?;
    let late = part.to_vec_async::<u8>();
    assert!(pollster::block_on(late)?.into_iter().eq(want[3..2998].iter().map(|value| value + 1)));
    assert_eq!(pollster::block_on(early)?, want[3..2998]);
    Ok(())
}
