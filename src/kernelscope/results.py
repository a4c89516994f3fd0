"""The types that the public functions return, for annotations. Their homes in the package may change."""

from kernelscope.api.analyze import MetricList
from kernelscope.api.apply import Applied
from kernelscope.api.doctor import Checkup
from kernelscope.api.experiment import Image as BuiltImage
from kernelscope.api.experiment import Plan as ExperimentPlan
from kernelscope.binary.difference import Difference as ListingDifference
from kernelscope.binary.listing import Listing
from kernelscope.experiment.comparing import Compared
from kernelscope.experiment.findings.model import Findings
from kernelscope.experiment.imports.collection import Imported
from kernelscope.gemm.call import Calls
from kernelscope.gemm.cuda.tuning import Tuning
from kernelscope.gemm.hipblaslt.tuning import HipblasltTuning
from kernelscope.gemm.ranking import Ranking as GemmRanking
from kernelscope.gemm.tensile.merge import MergeResult
from kernelscope.gemm.tensile.results import TensilePlan
from kernelscope.isa.analysis.check import Checked
from kernelscope.isa.codec import Codec
from kernelscope.isa.difference import SpecDifference
from kernelscope.isa.results import Assembled, Measured, Seeded, Solved
from kernelscope.isa.verification import Verification
from kernelscope.optimization.result import Optimization
from kernelscope.profile.analysis import Analysis
from kernelscope.profile.capture import Capture

__all__ = [
    "Analysis",
    "Applied",
    "Assembled",
    "BuiltImage",
    "Calls",
    "Capture",
    "Checked",
    "Checkup",
    "Codec",
    "Compared",
    "ExperimentPlan",
    "Findings",
    "GemmRanking",
    "HipblasltTuning",
    "Imported",
    "Listing",
    "ListingDifference",
    "Measured",
    "MergeResult",
    "MetricList",
    "Optimization",
    "Seeded",
    "Solved",
    "SpecDifference",
    "TensilePlan",
    "Tuning",
    "Verification",
]
