"""Train configs over seeds or folds, and test their differences for significance."""

import mmdefect.register  # noqa: F401
