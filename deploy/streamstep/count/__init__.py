"""The built-in word count. Only this package imports mapper.py and reducer.py."""
