"""Using a trained run on new patients."""

NOTICE = "Research software that imitates past coding and prescribing. It is not a medical device."
# The output columns that hold sentences, and the word that introduces each sentence.
NOTES = {"withheld": "withheld", "cautions": "caution", "interactions": "interaction"}
