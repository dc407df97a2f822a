//! Every kind of model, from clips to a file and back, on made-up sounds.

use std::f32::consts::TAU;
use std::sync::{Arc, LazyLock};

use proptest::prelude::{ProptestConfig, any, prop, proptest};
use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use tyto_common::sealed::Seal;

use super::*;

const LABELS: [&str; 3] = ["hiss", "hum", "whine"];
const CLIPS_PER_CLASS: usize = 10;

/// A second and a half of one of [`LABELS`], or for class 3 of clicks, played at this speed.
fn sound(class: usize, seed: u64, speed: f32) -> Vec<f32> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (pitch, level) = (speed * random.random_range(0.9..1.1), 10f32.powf(random.random_range(-3.0..-0.5)));
    let sample = |index: usize| {
        let harmonics = |hz: f32| {
            (1..4)
                .map(|k| (TAU * (k as f32 * hz * pitch * index as f32 / RATE_HZ as f32).fract()).sin() / 3.0)
                .sum::<f32>()
        };
        let noise: f32 = random.random_range(-1.0..1.0);
        let click = (index % 4000 < 300).then(|| harmonics(2400.0) * (-((index % 4000) as f32) / 60.0).exp());
        level * [noise, harmonics(110.0) + 0.02 * noise, harmonics(900.0) + 0.02 * noise, click.unwrap_or(0.0)][class]
    };
    (0..24_000).map(sample).collect()
}

/// A protobuf field that holds bytes, and one that holds a small number.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let length = bytes.len();
    [&[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8 | 0x80, (length >> 14) as u8], bytes].concat()
}

fn number(number: u8, value: u8) -> Vec<u8> {
    vec![number << 3, value]
}

/// An ONNX network: a dense layer of 32 ReLUs on each of `frames` frames, and their mean over time.
fn small_network(frames: u8) -> Network {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let weights: Vec<u8> = (0..64 * 32).flat_map(|_| random.random_range(-0.2..0.2f32).to_le_bytes()).collect();
    let node = |operator: &str, inputs: &[&str], output: &str, attribute: &[u8]| {
        let inputs = inputs.iter().flat_map(|input| field(1, input.as_bytes())).collect();
        field(1, &[inputs, field(2, output.as_bytes()), field(4, operator.as_bytes()), attribute.into()].concat())
    };
    let shape: Vec<u8> = [1, frames, 64].into_iter().flat_map(|size| field(1, &number(1, size))).collect();
    let graph = [
        node("MatMul", &["patch", "weights"], "sums", &[]),
        node("Relu", &["sums"], "units", &[]),
        node("ReduceMean", &["units"], "embedding", &field(5, &[field(1, b"axes"), number(8, 1)].concat())),
        field(5, &[number(1, 64), number(1, 32), number(2, 1), field(8, b"weights"), field(9, &weights)].concat()),
        field(11, &[field(1, b"patch"), field(2, &field(1, &[number(1, 1), field(2, &shape)].concat()))].concat()),
        field(12, &field(1, b"embedding")),
    ];
    let file = [number(1, 8), field(7, &graph.concat()), field(8, &number(2, 13))].concat();
    Network::Onnx { file, front_end: FrontEnd::Vggish }
}

fn recipes() -> [Recipe; 5] {
    [
        Recipe::Embedding(small_network(96), HeadKind::Kernel),
        Recipe::Embedding(small_network(96), HeadKind::Perceptron),
        Recipe::Tree(TreeShape::of(1)),
        Recipe::Tree(TreeShape::of(8)),
        Recipe::Eigen,
    ]
}

/// The model's file, and its accuracy on a fold that it was not trained on.
fn train(recipe: Recipe, yamnet: Option<Arc<Yamnet>>) -> (Vec<u8>, f64) {
    let trainer = Trainer::new(recipe, LABELS.map(String::from).into(), yamnet, 1, 1).unwrap();
    let classes: Vec<usize> = (0..LABELS.len() * CLIPS_PER_CLASS).map(|clip| clip / CLIPS_PER_CLASS).collect();
    let study = |(seed, (&class, fold))| trainer.study(&sound(class, seed, 1.0), class, fold).unwrap().unwrap();
    let clips: Vec<Clip> = (0..).zip(classes.iter().zip(assign_folds(&classes))).map(study).collect();
    let (model, mut confusion) = (trainer.fit(&clips, Some(1)).unwrap(), trainer.confusion());
    trainer.test(&model, &clips, 1, &mut confusion);
    assert_eq!(confusion.clips(), 6);
    (model.to_bytes(), confusion.accuracy())
}

static MODELS: LazyLock<[(Vec<u8>, f64); 5]> = LazyLock::new(|| recipes().map(|recipe| train(recipe, None)));

fn classifier(file: &[u8]) -> Result<Classifier, String> {
    Classifier::trained(Model::from_bytes(file)?, None)
}

fn label(classifier: &Classifier, samples: &[f32]) -> String {
    let impressions: Vec<_> = Loudest::of(samples).iter().filter_map(|window| classifier.hear(window).ok()).collect();
    classifier.ranked(&classifier.judge(&impressions))[0].name.to_string()
}

#[test]
fn every_kind_names_new_clips_through_a_doppler_shift_and_knows_what_it_was_not_taught() {
    for (kind, (file, accuracy)) in MODELS.iter().enumerate() {
        assert!(*accuracy > 0.8, "kind {kind}: {accuracy}");
        let classifier = classifier(file).unwrap();
        for (class, expected) in LABELS.into_iter().chain([UNKNOWN]).enumerate() {
            let is_right = |&(seed, speed): &(u64, f32)| label(&classifier, &sound(class, seed, speed)) == expected;
            let right = (100..).zip([0.95, 1.0, 1.05].repeat(2)).filter(is_right).count();
            assert!(right >= 5, "kind {kind}: {right} of 6 were called {expected}");
        }
        assert_eq!(label(&classifier, &[0.0; WINDOW]), UNKNOWN);
    }
}

#[test]
fn training_is_repeatable() {
    assert!(recipes().into_iter().zip(&*MODELS).all(|(recipe, (file, _))| train(recipe, None).0 == *file));
}

#[test]
fn a_tree_prints_as_rules_and_keeps_to_its_shape() {
    let rules = |shape| Model::from_bytes(&train(Recipe::Tree(shape), None).0).unwrap().rules().unwrap();
    let usual = rules(TreeShape::of(1));
    assert!(LABELS.iter().all(|label| usual.contains(label)) && usual.contains("  if "), "{usual}");
    for stump in [TreeShape { depth: 1, ..TreeShape::of(1) }, TreeShape { min_leaf_share: 0.4, ..TreeShape::of(1) }] {
        assert_eq!(rules(stump).matches("if ").count(), 1);
    }
}

#[test]
fn a_network_of_another_shape_is_refused() {
    let refusal =
        |network| Trainer::new(Recipe::Embedding(network, HeadKind::Kernel), Vec::new(), None, 0, 0).err().unwrap();
    assert!(refusal(small_network(50)).contains("[1, 50, 64]"));
    assert!(refusal(Network::Onnx { file: b"text".into(), front_end: FrontEnd::Vggish }).contains("cannot be loaded"));
}

#[test]
fn a_model_on_yamnet_adds_its_labels_to_the_pretrained_ones() {
    let yamnet = Some(Arc::new(Yamnet::random()));
    let (file, accuracy) = train(Recipe::Embedding(Network::Yamnet, HeadKind::Kernel), yamnet.clone());
    assert!(accuracy > 0.8, "{accuracy}");
    assert!(classifier(&file).is_err());
    let combined = Classifier::combined(Model::from_bytes(&file).unwrap(), yamnet).unwrap();
    assert!(["gunshot", "hum", UNKNOWN].iter().all(|&name| combined.labels().contains(&name.into())));
    assert_eq!(label(&combined, &sound(1, 100, 1.0)), "hum");
}

#[test]
fn segments_have_the_edges_of_their_sounds() {
    let classifier = classifier(&MODELS[3].0).unwrap();
    let pause = vec![0.0; 40_000];
    let recording = [pause.clone(), sound(1, 100, 1.0), pause, sound(2, 101, 1.0)].concat();
    for smoothing in [Smoothing::Median(3), Smoothing::Majority(3), Smoothing::Median(1)] {
        let (mut segmenter, mut cutter, mut found) =
            (Segmenter::new(&classifier, smoothing, 0.3), Cutter::default(), Vec::new());
        let mut emit = |segment: Segment| found.push((segment.label.name.to_string(), segment.start_s, segment.end_s));
        let mut push = |start, cut: &[f32]| {
            let impression = Window::new(cut).map(|window| classifier.hear(&window).unwrap());
            segmenter.push(start, cut, classifier.judge(impression.as_slice()), &mut emit);
        };
        cutter.push(&recording, &mut push);
        cutter.finish(&mut push);
        segmenter.finish(&mut emit);
        assert_eq!(found.len(), 2, "{smoothing:?}: {found:?}");
        for ((name, start_s, end_s), expected) in found.iter().zip([("hum", 2.5, 4.0), ("whine", 6.5, 8.0)]) {
            assert!(name == expected.0 && (start_s - expected.1).abs() + (end_s - expected.2).abs() < 0.1, "{found:?}");
        }
    }
}

#[test]
fn a_sound_that_only_the_first_window_hears_is_a_segment() {
    let classifier = classifier(&MODELS[3].0).unwrap();
    let (mut segmenter, mut found) = (Segmenter::new(&classifier, Smoothing::Median(3), 0.3), Vec::new());
    for (index, shares) in (0..).zip([[0.0, 0.8, 0.0, 0.2], [0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 0.0, 1.0]]) {
        let mut emit = |segment: Segment| found.push(segment.label.name.to_string());
        segmenter.push(index * HOP as u64, &[0.1; WINDOW], Verdict(shares.into()), &mut emit);
    }
    assert_eq!(found, ["hum"]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(150))]

    /// The checksum catches accidents. Here the damage comes with a right checksum.
    #[test]
    fn a_damaged_model_is_refused_or_runs(kind in 0..5usize, changes in prop::collection::vec(any::<(prop::sample::Index, bool, u8)>(), 1..4)) {
        let file = &MODELS[kind].0;
        let mut body = file[file.iter().position(|&byte| byte == b'\n').unwrap() + 1..file.len() - 32].to_vec();
        for (place, is_early, byte) in changes {
            let place = place.index(if is_early { 200.min(body.len()) } else { body.len() });
            body[place] = byte;
        }
        if let Ok(classifier) = classifier(&resealed(model::SEAL, &body)) {
            let name = label(&classifier, &sound(1, 100, 1.0));
            assert!(classifier.labels().contains(&name.into()));
        }
    }
}

fn resealed(seal: Seal, body: &[u8]) -> Vec<u8> {
    use sha2::Digest;
    let empty = seal.close(&());
    let sealed = [&empty[..empty.len() - 32], body].concat();
    [&sealed[..], &sha2::Sha256::digest(&sealed)].concat()
}
