//! Takes the weights and the class names out of Google's `yamnet.tflite`.
//!
//! The file is a FlatBuffer with a ZIP archive appended. Only the one file with the known SHA-256 gets this far.

/// The tensor of the first convolution's weights. Its biases and its output follow, and then the next layer's three.
const FIRST_CONVOLUTION: usize = 33;
const CONVOLUTIONS: usize = 27;
const DENSE: usize = 116;
/// The archive's one member, which is stored uncompressed right after its name.
const CLASS_LIST: &[u8] = b"yamnet_label_list.txt";

// Field numbers in TensorFlow Lite's schema.
const MODEL_SUBGRAPHS: usize = 2;
const MODEL_BUFFERS: usize = 4;
const SUBGRAPH_TENSORS: usize = 0;
const TENSOR_BUFFER: usize = 2;
const TENSOR_QUANTIZATION: usize = 4;
const QUANTIZATION_SCALE: usize = 2;
const BUFFER_DATA: usize = 0;

/// One layer's parameters. A weight's true value is the stored one times its output channel's scale.
#[derive(Clone)]
pub(super) struct Weights {
    pub values: Vec<i8>,
    pub scales: Vec<f32>,
    pub biases: Vec<f32>,
}

fn bytes_at<const N: usize>(file: &[u8], place: usize) -> Option<[u8; N]> {
    file.get(place..)?.first_chunk().copied()
}

fn number_at(file: &[u8], place: usize) -> Option<usize> {
    bytes_at(file, place).map(|bytes| u32::from_le_bytes(bytes) as usize)
}

/// A table or a vector in the file.
#[derive(Clone, Copy)]
struct Object<'a> {
    file: &'a [u8],
    place: usize,
}

impl<'a> Object<'a> {
    fn follow(self, pointer: usize) -> Option<Self> {
        Some(Self { place: pointer + number_at(self.file, pointer)?, ..self })
    }

    fn field_place(self, field: usize) -> Option<usize> {
        let layout = self.place.checked_add_signed(-i32::from_le_bytes(bytes_at(self.file, self.place)?) as isize)?;
        Some(self.place + usize::from(u16::from_le_bytes(bytes_at(self.file, layout + 4 + 2 * field)?)))
    }

    fn field(self, field: usize) -> Option<Self> {
        self.follow(self.field_place(field)?)
    }

    fn item(self, index: usize) -> Option<Self> {
        self.follow(self.place + 4 + 4 * index)
    }

    fn items(self, item_bytes: usize) -> Option<&'a [u8]> {
        self.file.get(self.place + 4..)?.get(..number_at(self.file, self.place)? * item_bytes)
    }
}

/// The convolutions in order, and then the dense layer.
pub(super) fn layers(file: &[u8]) -> Option<Vec<Weights>> {
    let model = Object { file, place: number_at(file, 0)? };
    let tensors = model.field(MODEL_SUBGRAPHS)?.item(0)?.field(SUBGRAPH_TENSORS)?;
    let tensor = |index: usize| {
        let tensor = tensors.item(index)?;
        let buffer = model.field(MODEL_BUFFERS)?.item(number_at(file, tensor.field_place(TENSOR_BUFFER)?)?)?;
        let scales = tensor.field(TENSOR_QUANTIZATION)?.field(QUANTIZATION_SCALE)?.items(4)?.as_chunks().0;
        Some((buffer.field(BUFFER_DATA)?.items(1)?, scales.iter().map(|&scale| f32::from_le_bytes(scale)).cycle()))
    };
    let layer = |index: usize| {
        let ((values, scales), (biases, bias_scales)) = (tensor(index)?, tensor(index + 1)?);
        let biases = biases.as_chunks().0.iter().zip(bias_scales);
        Some(Weights {
            values: values.iter().map(|value| value.cast_signed()).collect(),
            scales: scales.take(biases.size_hint().0).collect(),
            biases: biases.map(|(&bias, scale)| i32::from_le_bytes(bias) as f32 * scale).collect(),
        })
    };
    (0..CONVOLUTIONS).map(|convolution| FIRST_CONVOLUTION + 3 * convolution).chain([DENSE]).map(layer).collect()
}

pub(super) fn class_names(file: &[u8]) -> Option<Vec<&str>> {
    // The archive's directory names the member once more, after it.
    let mut names = file.windows(CLASS_LIST.len()).enumerate().rev().filter(|(_, text)| *text == CLASS_LIST);
    let (end, _) = names.next()?;
    let list = &file[names.next()?.0 + CLASS_LIST.len()..end];
    Some(list.utf8_chunks().next()?.valid().lines().take(super::CLASSES).collect())
}
