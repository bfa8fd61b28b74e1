use super::*;

pub(crate) const CLASSIFY: &str = env!("CARGO_BIN_EXE_classify");

/// Channels of square planes.
type Image = Vec<Vec<Vec<f64>>>;

/// The names of a convolution and its norm, and the filters, channels and side of its weight.
type Layer = ([String; 2], [usize; 3]);

fn network(layers: &[Layer], head: &str) -> Model {
    let mut shapes = module(head, &[7, 4], 7).to_vec();
    for &([ref conv, ref norm], [filters, channels, side]) in layers {
        shapes.push((format!("{conv}.weight"), vec![filters, channels, side, side]));
        let parts = ["weight", "bias", "running_mean", "running_var"];
        shapes.extend(parts.map(|part| (format!("{norm}.{part}"), vec![filters])));
    }
    let names: serde_json::Map<_, _> =
        (0..7).map(|n| (n.to_string(), json!(format!("kind {n}")))).collect();
    Model::new(&shapes, &json!({"id2label": names}))
}

fn timm(block: &str, n: usize, shape: [usize; 3]) -> Layer {
    ([format!("{block}conv{n}"), format!("{block}bn{n}")], shape)
}

fn downsample(block: &str, shape: [usize; 3]) -> Layer {
    ([0, 1].map(|n| format!("{block}downsample.{n}")), shape)
}

pub(crate) fn resnet() -> Model {
    let (a, b) = ("layer1.0.", "layer2.0.");
    let first = [timm("", 1, [2, 3, 7]), timm(a, 1, [2, 2, 3]), timm(a, 2, [2, 2, 3])];
    let second = [timm(b, 1, [4, 2, 3]), timm(b, 2, [4, 4, 3]), downsample(b, [4, 2, 1])];
    network(&[first, second].concat(), "fc")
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

fn stem(model: &Model, names: [&str; 2], input: &Image) -> Image {
    let stem = conv(model, names, input, 2);
    // Starting the maximum from zero is the relu.
    let pooled = |c: usize, y, x| window(&stem[c], 2 * y, 2 * x, 3).into_iter().fold(0.0, f64::max);
    image(2, stem[0].len().div_ceil(2), pooled)
}

fn relu(x: &Image) -> Image {
    x.iter().map(|plane| reference::map(plane, |x| x.max(0.0))).collect()
}

fn join(a: &Image, b: &Image) -> Image {
    relu(&a.iter().zip(b).map(|(a, b)| reference::add(a, b)).collect())
}

fn head(model: &Model, name: &str, x: &Image) -> Vec<f64> {
    let means =
        x.iter().map(|plane| plane.concat().iter().sum::<f64>() / plane.len().pow(2) as f64);
    model.linear(name, &vec![means.collect()], false).concat()
}

fn logits(model: &Model, input: &Image) -> Vec<f64> {
    let mut x = stem(model, ["conv1", "bn1"], input);
    for stride in [1, 2] {
        let layer = |names: [&str; 2], x: &Image, step| {
            let [a, b] = names.map(|name| format!("layer{stride}.0.{name}"));
            conv(model, [&a, &b], x, step)
        };
        let second = layer(["conv2", "bn2"], &relu(&layer(["conv1", "bn1"], &x, stride)), 1);
        let shortcut = if stride == 1 { x } else { layer(["downsample.0", "downsample.1"], &x, 2) };
        x = join(&second, &shortcut);
    }
    head(model, "fc", &x)
}

/// A stem, and one bottleneck with its shortcut.
const BOTTLENECK: [[usize; 3]; 5] = [[2, 3, 7], [6, 2, 1], [6, 6, 3], [4, 6, 1], [4, 2, 1]];

fn transformers_bottleneck() -> (Model, Vec<Layer>) {
    let block = ["layer.0", "layer.1", "layer.2", "shortcut"]
        .map(|it| format!("encoder.stages.0.layers.0.{it}"));
    let names = ["embedder.embedder".to_owned()].into_iter().chain(block);
    let pairs =
        names.map(|it| ["convolution", "normalization"].map(|part| format!("resnet.{it}.{part}")));
    let layers: Vec<_> = pairs.zip(BOTTLENECK).collect();
    let model = network(&layers, "classifier.1");
    model.set("config.json", json!({"model_type": "resnet", "depths": [1]}));
    (model, layers)
}

fn bottleneck_logits(
    model: &Model,
    layers: &[Layer],
    strides: [usize; 2],
    input: &Image,
) -> Vec<f64> {
    let names = |n: usize| layers[n].0.each_ref().map(String::as_str);
    let x = stem(model, names(0), input);
    let middle = conv(model, names(2), &relu(&conv(model, names(1), &x, strides[0])), strides[1]);
    let shortcut = conv(model, names(4), &x, strides[0] * strides[1]);
    let name = if model.weights.contains_key("fc.bias") { "fc" } else { "classifier.1" };
    head(model, name, &join(&conv(model, names(3), &relu(&middle), 1), &shortcut))
}

fn classify(model: &Model, file: &str) -> Vec<f32> {
    model.run(CLASSIFY, &[file, "-o", "out.npy"]).unwrap();
    model.read("out.npy")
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

#[test]
fn bottlenecks_have_their_stride_where_the_model_says() {
    let input = image(3, 30, |c, y, x| ((7 * c + y * x) as f64).sin());
    let check = |model: &Model, layers: &[Layer], strides| {
        let pixels = Runtime::cpu().unwrap().tensor(&input.concat().concat(), [1, 3, 30, 30]);
        ndkeel_io::save(model.path("in.npy"), &pixels.unwrap()).unwrap();
        assert_close(
            &classify(model, "in.npy"),
            &bottleneck_logits(model, layers, strides, &input),
        );
    };
    let (model, layers) = transformers_bottleneck();
    check(&model, &layers, [1, 1]);
    model.set("config.json", json!({"downsample_in_first_stage": true}));
    check(&model, &layers, [1, 2]);
    model.set("config.json", json!({"downsample_in_bottleneck": true}));
    check(&model, &layers, [2, 1]);

    let (block, mut layers) = ("layer2.0.", vec![timm("", 1, BOTTLENECK[0])]);
    layers.extend((1..=3).map(|n| timm(block, n, BOTTLENECK[n])));
    layers.push(downsample(block, BOTTLENECK[4]));
    check(&network(&layers, "fc"), &layers, [1, 2]);
    layers.push(timm("layer2.0.se.", 1, [1, 1, 1]));
    let message = network(&layers, "fc").run(CLASSIFY, &["config.json"]).unwrap_err();
    assert!(message.contains("the weights have layer2.0.se."), "{message}");
}

#[test]
fn a_picture_is_prepared_as_the_model_says() {
    // Its shorter side is already 16 over 0.8, so it is only cropped, with a margin of 3.5 across.
    let shade = |c: usize, y: usize, x: usize| (c * 90 + y * x * 7) as u8;
    let pixel = |x: u32, y: u32| image::Rgb([0, 1, 2].map(|c| shade(c, y as usize, x as usize)));
    let picture = image::RgbImage::from_fn(23, 20, pixel);
    let (mean, std) = ([0.1, 0.2, 0.3], [0.5, 0.25, 2.0]);
    let input = |left: usize, scale: f64| {
        image(3, 16, |c, y, x| (f64::from(shade(c, y + 2, x + left)) * scale - mean[c]) / std[c])
    };

    let model = resnet();
    picture.save(model.path("in.png")).unwrap();
    let settings = json!({"input_size": [3, 16, 16], "crop_pct": 0.8, "mean": mean, "std": std});
    model.set("config.json", json!({"architecture": "resnet18", "pretrained_cfg": settings}));
    assert_close(&classify(&model, "in.png"), &logits(&model, &input(4, 1.0 / 255.0)));

    let (model, layers) = transformers_bottleneck();
    picture.save(model.path("in.png")).unwrap();
    let missing = model.run(CLASSIFY, &["in.png"]).unwrap_err();
    assert!(missing.contains("preprocessor_config.json"), "{missing}");
    for size in [json!(16), json!({"shortest_edge": 16})] {
        let settings = json!({"size": size, "crop_pct": 0.8, "rescale_factor": 0.01, "image_mean": mean, "image_std": std});
        model.set("preprocessor_config.json", settings);
        assert_close(
            &classify(&model, "in.png"),
            &bottleneck_logits(&model, &layers, [1, 1], &input(3, 0.01)),
        );
    }
}

#[test]
fn a_picture_is_scaled_across_and_then_down_in_bytes() {
    let shade = |c: usize, y: usize, x: usize| (c * 90 + y * x * 7) as u8;
    let pixel = |x: u32, y: u32| image::Rgb([0, 1, 2].map(|c| shade(c, y as usize, x as usize)));
    let model = resnet();
    image::RgbImage::from_fn(40, 40, pixel).save(model.path("in.png")).unwrap();
    let settings = json!({
        "input_size": [3, 20, 20], "crop_pct": 1, "crop_mode": "squash", "interpolation": "bilinear",
        "mean": [0, 0, 0], "std": [0.01, 0.01, 0.01],
    });
    model.set("config.json", settings);
    // To halve a side, the triangle's weights are 1, 3, 3 and 1, cut off at the edges.
    let halve = |at: usize, value: &dyn Fn(usize) -> f64| {
        let weight = |n: usize| (4.0 - (2.0 * n as f64 - 4.0 * at as f64 - 1.0).abs()).max(0.0);
        ((0..40).map(|n| weight(n) * value(n)).sum::<f64>() / (0..40).map(weight).sum::<f64>())
            .round()
    };
    let scaled = |c, y, x| halve(y, &|y| halve(x, &|x| shade(c, y, x).into())) / 2.55;
    assert_close(&classify(&model, "in.png"), &logits(&model, &image(3, 20, scaled)));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let (model, _) = transformers_bottleneck();
    let config = json!({
        "model_type": "vit", "architecture": "resnet50d", "hidden_act": "gelu", "global_pool": "max",
        "model_args": {"output_stride": 8}, "num_channels": 1, "depths": [2],
    });
    model.assert_refuses(CLASSIFY, &["config.json"], "config.json", config);
    model.set("preprocessor_config.json", json!({"size": 16}));
    let preprocessor = json!({
        "image_processor_type": "ViTImageProcessor", "do_resize": false, "resample": 4,
        "crop_pct": 1.5, "size": 100_000, "image_mean": [0.5],
    });
    model.assert_refuses(CLASSIFY, &["config.json"], "preprocessor_config.json", preprocessor);
    let timm = json!({"crop_mode": "border", "input_size": [3, 16, 32], "interpolation": "box"});
    resnet().assert_refuses(CLASSIFY, &["config.json"], "config.json", timm);
}
