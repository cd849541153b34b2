"""Model export: conversion, INT8 calibration and verification of outputs."""
