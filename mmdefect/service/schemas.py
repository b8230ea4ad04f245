"""The service's OpenAPI schemas."""

from pydantic import BaseModel, Field


class DetectionRecord(BaseModel):
    label: str
    score: float
    box: list[float] = Field(description='x1, y1, x2, y2 in pixels, after EXIF orientation')


class PredictResponse(BaseModel):
    detections: list[DetectionRecord]
    width: int
    height: int


class ErrorResponse(BaseModel):
    detail: str


BINARY = dict(type='string', format='binary')
FORM = dict(type='object', properties=dict(file=BINARY))
IMAGE_BODY = dict(
    required=True,
    content={
        'application/octet-stream': dict(schema=BINARY),
        'multipart/form-data': dict(schema=FORM),
    },
)
ERROR_DESCRIPTIONS = {
    400: 'No image, or one that is unreadable or unusable',
    401: 'The token is missing or wrong',
    408: 'The upload timed out',
    413: 'Too many bytes or pixels',
    503: 'Too many concurrent requests; retry',
}
