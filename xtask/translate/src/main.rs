//! Translates each WGSL file in a folder to SPIR-V, HLSL and MSL, as wgpu would on each system,
//! and looks for what Direct3D's older compiler would refuse.

mod fxc;

use std::error::Error;
use std::process::ExitCode;
use std::{env, fs};

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<ExitCode> {
    let folder = env::args_os().nth(1).ok_or("usage: translate FOLDER")?;
    check_the_check()?;
    let (mut count, mut doubles, mut failed) = (0, 0, 0);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let source = fs::read_to_string(&path)?;
        let float64 = source.starts_with("enable wgpu_f64");
        if let Err(error) = translate(&source, float64) {
            eprintln!("{}: {error}", path.display());
            failed += 1;
        }
        (count, doubles) = (count + 1, doubles + usize::from(float64));
    }
    println!(
        "{count} shaders, of which {doubles} use float64 and are only for Vulkan: {failed} failed"
    );
    Ok(if count > 0 && failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn translate(source: &str, float64: bool) -> Result<()> {
    let module = naga::front::wgsl::parse_str(source).map_err(|it| it.emit_to_string(source))?;
    let mut capabilities = Capabilities::SUBGROUP;
    capabilities.set(Capabilities::FLOAT64 | Capabilities::SHADER_INT64, float64);
    let has_matrices = source.starts_with("enable wgpu_cooperative_matrix");
    capabilities.set(Capabilities::COOPERATIVE_MATRIX | Capabilities::SHADER_FLOAT16, has_matrices);
    let mut validator = Validator::new(ValidationFlags::all(), capabilities);
    let info = validator.validate(&module).map_err(|it| it.emit_to_string(source))?;

    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..<_>::default() }, None)?;
    // The backend uses float64 only on Vulkan, and Direct3D has no cooperative matrices.
    if !float64 && !has_matrices {
        fxc::check(&module, &info)?;
        let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..<_>::default() };
        hlsl::Writer::new(String::new(), &options, &<_>::default()).write(&module, &info, None)?;
    }
    if !float64 {
        let options = msl::Options { lang_version: (2, 3), ..<_>::default() };
        msl::write_string(&module, &info, &options, &<_>::default())?;
    }
    Ok(())
}

/// Fails unless [`fxc::check`] tells the stores that FXC refuses from those that it takes.
fn check_the_check() -> Result<()> {
    let stores = [("v[k]", false), ("m[k].x", false), ("a[0][k]", false), ("a[k].x", true)];
    for (place, allowed) in stores {
        let source = format!(
            "fn f() {{ var v: vec4f; var m: mat4x4f; var a: array<vec4f, 4>; \
             for (var k = 0; k < 4; k++) {{ {place} = 1.0; }} }}"
        );
        if translate(&source, false).is_ok() != allowed {
            return Err(format!("the check for FXC misjudges a store to {place}").into());
        }
    }
    Ok(())
}
