"""The line file. An unknown key is an error, and relative paths start at the file."""

import itertools
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mmdefect.data.formats.documents import read_text
from mmdefect.inspection.rules import require_known
from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.messages import describe_error
from mmdefect.utils.validation import describe_validation_error

FORMAT_VERSION = 1
STREAM_SCHEMES = ('http', 'https', 'rtmp', 'rtsp', 'rtsps', 'srt', 'tcp', 'udp')


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    return (Path(info.context or '') / path.expanduser()).resolve()


ResolvedPath = Annotated[Path, AfterValidator(_resolve_path)]
Positive = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Port = Annotated[int, Field(strict=True, ge=0, le=65535)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode='before')
    @classmethod
    def require_known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            require_known(key, list(cls.model_fields), 'key')
        return values


class CameraConfig(Table):
    directory: ResolvedPath | None = None
    delete_frames: StrictBool = False
    stream: str | None = None

    @model_validator(mode='after')
    def require_one_source(self) -> Self:
        if (self.directory is None) == (self.stream is None):
            raise ValueError('a camera needs either directory or stream')
        if self.stream is not None and urlsplit(self.stream).scheme not in STREAM_SCHEMES:
            raise ValueError(f'stream must be a URL with a scheme of {", ".join(STREAM_SCHEMES)}')
        if self.directory and not self.directory.is_dir():
            raise ValueError(f'{self.directory} is not a directory')
        return self


class HttpConfig(Table):
    host: str = '127.0.0.1'
    port: Port = 8000


class MqttConfig(Table):
    host: str = Field(min_length=1)
    port: Annotated[Port, Field(gt=0)] | None = None  # 1883, or 8883 with TLS
    topic: str = Field(default='mmdefect', pattern=r'^[^#+\x00]*[^#+/\x00]$', max_length=1000)
    username: str | None = None
    tls: StrictBool = False
    ca_file: ResolvedPath | None = None  # implies `tls`


class WebhookConfig(Table):
    url: HttpUrl


class LineConfig(Table):
    model: str
    output_directory: ResolvedPath
    cameras: dict[str, CameraConfig] = Field(min_length=1)
    rules: ResolvedPath | None = None
    mm_per_pixel: Positive | None = None
    mm_per_row: Positive | None = None
    min_width: Positive | None = None
    camera_checks: StrictBool = True
    read_timeout: Positive = 10
    max_delay: Positive = 30
    max_gigabytes: Positive = 20
    http: HttpConfig = HttpConfig()
    mqtt: MqttConfig | None = None
    webhook: WebhookConfig | None = None
    # As for `Detector`:
    score_thr: float | None = Field(default=None, strict=True)
    white_level: int | None = Field(default=None, strict=True)
    bayer: str | None = None
    screen: bool = True
    tile: int | None = Field(default=None, strict=True, ge=0)
    overlap: float | None = Field(default=None, strict=True)
    backend: Literal['openvino', 'onnxruntime'] | None = None
    device: str = 'auto'

    @field_validator('model')
    @classmethod
    def resolve_model(cls, model: str, info: ValidationInfo) -> str:
        """A bare name that is no file beside the line file may be a pretrained model's."""
        path = _resolve_path(Path(model), info)
        return str(path) if path.exists() or Path(model).name != model else model

    @model_validator(mode='after')
    def require_separate_sources(self) -> Self:
        """One camera's frames are no evidence for another."""
        for (name, a), (other, b) in itertools.permutations(self.cameras.items(), 2):
            is_nested = a.directory and b.directory and a.directory.is_relative_to(b.directory)
            if is_nested or (a.stream and a.stream == b.stream):
                raise ValueError(f'the cameras {name} and {other} share their frames')
        return self

    def get_inspection_options(self) -> dict[str, Any]:
        """Return the arguments of `InspectionSettings.create`."""
        names = (
            'model', 'rules', 'mm_per_pixel', 'mm_per_row', 'camera_checks', 'score_thr',
            'white_level', 'bayer', 'tile', 'overlap', 'screen', 'backend', 'device',
        )  # fmt: skip
        return dict({name: getattr(self, name) for name in names}, cameras=list(self.cameras))


def read_line_config(path: Path) -> LineConfig:
    try:
        document = tomllib.loads(read_text(path))
        require_readable_format(path, document.pop('mmdefect_format', 1), FORMAT_VERSION)
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise InputError(f'Cannot read {path}: {describe_error(error)}') from error
    try:
        return LineConfig.model_validate(document, context=path.absolute().parent)
    except ValueError as error:
        message = describe_validation_error(error)
        raise InputError(f'{path}: {message}{"" if message.endswith("?") else "."}') from error
