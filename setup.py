"""Package mmdefect together with its top-level configs."""

import runpy
from pathlib import Path

from setuptools import Distribution, find_namespace_packages, find_packages, setup

ROOT = Path(__file__).parent


class DistributionWithData(Distribution):
    has_data = Distribution.has_data_files  # the name that an editable install checks


def read_requirements(name: str) -> list[str]:
    lines = (ROOT / 'requirements' / f'{name}.txt').read_text(encoding='utf-8').splitlines()
    return [line for line in lines if line and not line.startswith(('#', '-r'))]


config_packages = find_namespace_packages('configs', exclude=['*__pycache__'])

setup(
    name='mmdefect',
    version=runpy.run_path(str(ROOT / 'mmdefect' / '__init__.py'))['__version__'],
    description='Steel surface defect detection on MMDetection and MMYOLO',
    long_description=(ROOT / 'README.md').read_text(encoding='utf-8'),
    long_description_content_type='text/markdown',
    license='GPL-3.0-only',
    python_requires='>=3.14',
    packages=[
        *find_packages(include=['mmdefect', 'mmdefect.*']),
        'mmdefect.configs',
        *(f'mmdefect.configs.{name}' for name in config_packages),
        'mmdefect.requirements',
        'mmdefect.tools',
        'mmdefect.tools.analysis_tools',
    ],
    package_dir={f'mmdefect.{name}': name for name in ('configs', 'requirements', 'tools')},
    package_data={
        '': ['*.html', '*.js', '*.json', '*.txt'],
        'mmdefect': ['weights/*', 'weights/*/*'],
    },
    # Into site-packages/mmcv, on any platform and in editable installs too.
    distclass=DistributionWithData,
    data_files=[('../purelib/mmcv', ['mmdefect/compat/_ext.py'])],
    install_requires=read_requirements('inference') + read_requirements('training'),
    extras_require={
        'dev': read_requirements('dev') + read_requirements('timm'),
        'timm': read_requirements('timm'),
    },
    entry_points={'console_scripts': ['mmdefect = mmdefect.cli:main']},
)
