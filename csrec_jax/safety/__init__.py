"""The safety check, which withholds drugs for contraindications and major interactions.

It follows any model. docs/safety.md gives its rules.
"""

from csrec_jax.safety.check import SafetyCheck
from csrec_jax.safety.history import current_drugs
from csrec_jax.safety.review import Review

__all__ = ["Review", "SafetyCheck", "current_drugs"]
