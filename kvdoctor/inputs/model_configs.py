"""A model's config.json, which says how many bytes of cache a token takes."""

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Origin
from kvdoctor.products.model_shapes import model_shape
from kvdoctor.syntax.json_values import parse_object


def read(document: Document, intake: Intake) -> bool:
    if '"num_attention_heads"' not in document.text and '"n_head"' not in document.text:
        return False
    shape = model_shape(parse_object(document.text), Origin(document.source))
    if shape:
        intake.snapshot.models.append(shape)
    return shape is not None
