"""The Streamlit app. It reads the registry, and writes nothing."""
