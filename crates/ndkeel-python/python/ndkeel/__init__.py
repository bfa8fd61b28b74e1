"""The Python array standard on the CPU and any GPU, with compiled functions and gradients.

>>> import ndkeel as nk
>>> x = nk.arange(6.0).reshape(2, 3)
>>> nk.sum(x * x, axis=1)
Array([ 5., 50.])

Arrays live on the CPU unless a `device` is named. `compile` records a function and replays it.
"""

import atexit as _atexit
import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from . import _catalogue, _dtypes, _methods, _native
from . import linalg as linalg
from . import onnx as onnx
from . import optim as optim
from ._axes import AxisError as AxisError
from ._axes import broadcast_shapes as broadcast_shapes
from ._compile import *
from ._creation import *
from ._dtypes import *
from ._elementwise import *
from ._files import *
from ._gradients import *
from ._indexing import *
from ._inspection import __array_api_version__ as __array_api_version__
from ._inspection import __array_namespace_info__ as __array_namespace_info__
from ._manipulation import *
from ._native import Array as Array
from ._native import Device as Device
from ._native import DType as DType
from ._native import Extent as Extent
from ._native import RecordingError as RecordingError
from ._native import as_quantized as as_quantized
from ._native import batch_norm_training as batch_norm_training
from ._native import blocks as blocks
from ._native import cross_entropy as cross_entropy
from ._native import dropout as dropout
from ._native import freeze as freeze
from ._native import may_share_memory as may_share_memory
from ._native import seed as seed
from ._native import stop_gradient as stop_gradient
from ._native import synchronize as synchronize
from ._products import *
from ._reductions import *
from ._searching import *

__version__ = _native.version
bool = _dtypes.bool_
newaxis = None

_methods.install()
# A driver's own exit handlers must not meet work that is under way.
_atexit.register(synchronize)

# Every other op of the catalogue, as it is.
if _typing.TYPE_CHECKING:
    from ._ops import *
else:
    globals().update(_catalogue.functions(taken=globals()))
