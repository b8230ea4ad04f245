"""The schema of `annotations/*.json`: the COCO fields that mmdefect reads and writes."""

from typing import Annotated, NotRequired, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, PositiveInt

FORMAT_VERSION = 1


class StoredModel(BaseModel):
    """An alias is the key in the file, and must not change."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, defer_build=True)


class DatasetInfo(StoredModel):
    format_version: int = Field(default=FORMAT_VERSION, alias='mmdefect_format')
    description: str | None = ''
    split_origin: str = ''
    split_hash: str | None = None
    white_level: PositiveInt | None = None
    group_by: str | None = Field(default=None, exclude_if=lambda pattern: pattern is None)


# The list entries stay dicts: a model instance for each of 100,000 boxes would be slow.
class CocoCategory(TypedDict):
    id: int
    name: str


class CocoImage(TypedDict):
    id: int | str
    file_name: str
    width: PositiveInt
    height: PositiveInt
    content_hash: NotRequired[str]  # see `content_hashes.py`
    source_path: NotRequired[str]  # below the import's source, if that is not `file_name`


class CocoAnnotation(TypedDict):
    id: NotRequired[int | str]
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]  # xywh in pixels
    area: NotRequired[float | None]
    iscrowd: NotRequired[int | None]


class AnnotationFile(StoredModel):
    info: Annotated[DatasetInfo, BeforeValidator(lambda x: x or {})] = Field(
        default_factory=DatasetInfo
    )
    categories: list[CocoCategory]
    images: list[CocoImage]
    annotations: list[CocoAnnotation]
