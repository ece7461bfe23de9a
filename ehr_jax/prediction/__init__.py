"""Using a trained run on new patients."""

NOTICE = "Research software that imitates past coding and prescribing. It is not a medical device."
