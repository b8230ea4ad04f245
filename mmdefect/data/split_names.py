"""Recognize the spellings of split names."""

import functools
import re

SPELLINGS = {
    'train': ('train', 'training', '训练集'),
    'val': ('val', 'valid', 'validation', 'validate', 'eval', 'evaluation', '验证集'),
    'test': ('test', 'testing', '测试集'),
}
IGNORED_WORDS = re.compile(
    r'(images?|imgs?|labels?|annotations?|instances|data|sets?|obj|coco|20\d\d)'
)


@functools.lru_cache(maxsize=4096)
def parse_split_name(name: str) -> str:
    """Return the split of `valid`, `train2017` or `Test_Images`; '' for `test_coil_7`."""
    word = re.sub(r'[\W_]+', '', IGNORED_WORDS.sub('', name.lower()))
    return next((split for split, spellings in SPELLINGS.items() if word in spellings), '')


def is_split_table(document: object) -> bool:
    """Return whether a JSON document maps split names to lists of file names."""
    entries = document.items() if isinstance(document, dict) else ()
    lists = [value for key, value in entries if parse_split_name(key)]
    return len(lists) > 1 and all(
        isinstance(names, list) and all(isinstance(x, str) for x in names) for names in lists
    )
