"""Writing a model for other runtimes, and as a stand-alone bundle for the MONAI model zoo and Hugging Face."""
