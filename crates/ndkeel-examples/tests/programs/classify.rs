use super::*;

const CLASSIFY: &str = env!("CARGO_BIN_EXE_classify");

/// Channels of square planes.
type Image = Vec<Vec<Vec<f64>>>;

fn resnet() -> Model {
    let mut shapes = module("fc", &[7, 4], 7).to_vec();
    for (conv, norm, [filters, channels, side]) in [
        ("conv1", "bn1", [2, 3, 7]),
        ("layer1.0.conv1", "layer1.0.bn1", [2, 2, 3]),
        ("layer1.0.conv2", "layer1.0.bn2", [2, 2, 3]),
        ("layer2.0.conv1", "layer2.0.bn1", [4, 2, 3]),
        ("layer2.0.conv2", "layer2.0.bn2", [4, 4, 3]),
        ("layer2.0.downsample.0", "layer2.0.downsample.1", [4, 2, 1]),
    ] {
        shapes.push((format!("{conv}.weight"), vec![filters, channels, side, side]));
        let parts = ["weight", "bias", "running_mean", "running_var"];
        shapes.extend(parts.map(|part| (format!("{norm}.{part}"), vec![filters])));
    }
    let names: serde_json::Map<_, _> =
        (0..7).map(|n| (n.to_string(), json!(format!("kind {n}")))).collect();
    Model::new(&shapes, &json!({"id2label": names}))
}

fn image(channels: usize, side: usize, pixel: impl Fn(usize, usize, usize) -> f64) -> Image {
    let plane = |c| (0..side).map(|y| (0..side).map(|x| pixel(c, y, x)).collect()).collect();
    (0..channels).map(plane).collect()
}

/// The window of one channel around a point, with zeros outside the image.
fn window(plane: &[Vec<f64>], y: usize, x: usize, side: usize) -> Vec<f64> {
    let at = |n: usize| {
        plane.get((y + n / side).checked_sub(side / 2)?)?.get((x + n % side).checked_sub(side / 2)?)
    };
    (0..side * side).map(|n| at(n).copied().unwrap_or(0.0)).collect()
}

fn conv(model: &Model, [conv, norm]: [&str; 2], input: &Image, stride: usize) -> Image {
    let parts = ["weight", "bias", "running_mean", "running_var"];
    let [scale, shift, mean, var] = parts.map(|part| &model.weights[&format!("{norm}.{part}")]);
    let filters = &model.weights[&format!("{conv}.weight")];
    let (size, side) =
        (filters.len() / var.len(), (filters.len() / var.len() / input.len()).isqrt());
    image(var.len(), input[0].len().div_ceil(stride), |c, y, x| {
        let patch: Vec<_> =
            input.iter().flat_map(|it| window(it, y * stride, x * stride, side)).collect();
        (reference::dot(&patch, &filters[c * size..]) - mean[c]) / (var[c] + 1e-5).sqrt() * scale[c]
            + shift[c]
    })
}

fn logits(model: &Model, input: &Image) -> Vec<f64> {
    let stem = conv(model, ["conv1", "bn1"], input, 2);
    // Starting the maximum from zero is the relu.
    let pooled = |c: usize, y, x| window(&stem[c], 2 * y, 2 * x, 3).into_iter().fold(0.0, f64::max);
    let mut x = image(2, stem[0].len().div_ceil(2), pooled);
    for stride in [1, 2] {
        let layer = |names: [&str; 2], x: &Image, step| {
            let [a, b] = names.map(|name| format!("layer{stride}.0.{name}"));
            conv(model, [&a, &b], x, step)
        };
        let first = layer(["conv1", "bn1"], &x, stride)
            .iter()
            .map(|it| reference::map(it, |x| x.max(0.0)))
            .collect();
        let second = layer(["conv2", "bn2"], &first, 1);
        let shortcut = if stride == 1 { x } else { layer(["downsample.0", "downsample.1"], &x, 2) };
        x = image(second.len(), second[0].len(), |c, y, x| {
            (second[c][y][x] + shortcut[c][y][x]).max(0.0)
        });
    }
    let means =
        x.iter().map(|plane| plane.concat().iter().sum::<f64>() / plane.len().pow(2) as f64);
    model.linear("fc", &vec![means.collect()], false).concat()
}

#[test]
fn logits_match_the_reference() {
    let model = resnet();
    let images: Vec<_> =
        (0..5).map(|n| image(3, 30, |c, y, x| ((n + 7 * c + y * x) as f64).sin())).collect();
    let pixels = Runtime::cpu().unwrap().tensor(&images.concat().concat().concat(), [5, 3, 30, 30]);
    ndkeel_io::save(model.path("in.npy"), &pixels.unwrap()).unwrap();
    let want: Vec<_> = images.iter().flat_map(|image| logits(&model, image)).collect();
    for device in devices() {
        model.run(CLASSIFY, &["in.npy", "-o", "out.npy", "--device", device]).unwrap();
        assert_close(&model.read("out.npy"), &want);
    }
}

#[test]
fn a_picture_is_normalised_and_its_classes_are_named() {
    let model = resnet();
    let grey = image::GrayAlphaImage::from_pixel(5, 3, image::LumaA([51, 255]));
    grey.save_with_format(model.path("misnamed.JPG"), image::ImageFormat::Png).unwrap();
    let normalised = [(0.2 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, (0.2 - 0.406) / 0.225];
    let want = logits(&model, &image(3, 224, |c, _, _| normalised[c]));
    let best = (0..7).max_by(|&a, &b| want[a].total_cmp(&want[b])).unwrap();
    let percent = 100.0 / want.iter().map(|logit| (logit - want[best]).exp()).sum::<f64>();
    let printed = model.run(CLASSIFY, &["misnamed.JPG"]).unwrap();
    assert_eq!(printed.lines().count(), 5);
    assert_eq!(printed.lines().next().unwrap(), format!("{percent:5.1}%  kind {best}"));
    assert!(model.run(CLASSIFY, &["config.json"]).unwrap_err().starts_with("error: config.json: "));
}
